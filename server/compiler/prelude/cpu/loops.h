// for_each and fold, as the CPU runs them. This is device code like any other, and reaches the CPU
// as PTX. But one thread runs it: a block is a run of the indices, which the host's compiler can
// vectorise. Loops aren't unrolled, since that would hinder it, and give it more to compile.
#pragma once

#include "server/compiler/prelude/operands.h"

namespace weft {

// The blocks to run, and how many their launch has.
struct Blocks {
  Word first;
  Word end;
  Word count;
};

template <typename Op, bool kInRuns>
class ScalarReducer {
 public:
  using T = typename Op::Type;

  __device__ explicit ScalarReducer(const Word* words) : partial_(Address<T>(words[0])) {}

  __device__ void combine(T value) { own_.Add(value); }

  __device__ void Start(Word) {}
  __device__ void EndBlock(Word block) { partial_[block] = own_.Take(); }
  __device__ void Finish() {}

 private:
  T* partial_;
  Accumulator<Op, kInRuns> own_;
};

inline constexpr unsigned kDeviceLocks = 4096;
static __device__ unsigned weft_device_locks[kDeviceLocks];

template <typename Op, int kRank, int kNumber, int kArrays>
class ArrayReducer
    : public Bins<ArrayReducer<Op, kRank, kNumber, kArrays>, typename Op::Type, kRank> {
 public:
  using T = typename Op::Type;

  __device__ explicit ArrayReducer(const Word* words)
      : Bins<ArrayReducer, T, kRank>(words), partial_(Address<T>(words[0])) {}

  __device__ __forceinline__ void Put(Index flat, T value) {
    if (own_ != nullptr) {
      own_[flat] = Op::Combine(own_[flat], value);
    } else {
      Share(partial_ + flat, value);
    }
  }

  // This thread has bins of its own if they fit, unless there are too many to pay for themselves.
  __device__ void Start(Word indices) {
    if (this->size() > kPrivateBytes / sizeof(T) || this->size() > indices) return;
    own_ = static_cast<T*>(malloc(this->size() * sizeof(T)));
    if (own_ == nullptr) return;
#pragma unroll 1
    for (Index at = 0; at < this->size(); ++at) own_[at] = Op::Identity();
  }
  __device__ void EndBlock(Word) {}
  __device__ void Finish() {
    if (own_ == nullptr) return;
#pragma unroll 1
    for (Index at = 0; at < this->size(); ++at) {
      if constexpr (kArithmetic<T>) {
        if (own_[at] == Op::Identity()) continue;
      }
      Share(partial_ + at, own_[at]);
    }
    free(own_);
  }

 private:
  static constexpr unsigned kPrivateBytes = 256 * 1024;

  template <typename Cell>
  __device__ static void Swap(Cell* cell, T value) {
#pragma unroll 1
    for (Cell seen = *cell, expected;;) {
      expected = seen;
      seen = atomicCAS(cell, expected, BitCast<Cell, T>(Op::Combine(BitCast<T>(expected), value)));
      if (seen == expected) return;
    }
  }

  __device__ static void Share(T* bin, T value) {
    if constexpr (sizeof(T) == 4) {
      Swap(reinterpret_cast<unsigned*>(bin), value);
    } else if constexpr (sizeof(T) == 8) {
      Swap(reinterpret_cast<Word*>(bin), value);
    } else {
      unsigned* const lock =
          weft_device_locks + reinterpret_cast<Word>(bin) / sizeof(T) % kDeviceLocks;
      while (atomicCAS(lock, 0, 1) != 0) {
      }
      __threadfence();
      *bin = Op::Combine(*bin, value);
      __threadfence();
      atomicCAS(lock, 1, 0);
    }
  }

  T* partial_;
  T* own_ = nullptr;
};

// Calls row(first index, length) for stretches of indices that differ only in the last.
template <int kRank, typename Row>
__device__ __forceinline__ void Walk(const Range<kRank>& range, Word begin, Word end, Index longest,
                                     Row& row) {
  Index index[kRank + 1];
  if constexpr (kRank == 0) {
    if (begin < end) row(index, 1);
  } else {
    range.Locate(begin, index);
#pragma unroll 1
    for (Index left = end - begin; left > 0;) {
      constexpr int kLast = kRank - 1;
      const Index length =
          min(min(left, longest), range.begin[kLast] + range.extent[kLast] - index[kLast]);
      row(index, length);
      left -= length;
      index[kLast] += length;
      for (int d = kLast; d > 0 && index[d] == range.begin[d] + range.extent[d]; --d) {
        index[d] = range.begin[d];
        ++index[d - 1];
      }
    }
  }
}

template <int kRank, typename Row, typename... Reducers>
__device__ __forceinline__ void ForEachRow(const Word* words, Blocks blocks, Index longest,
                                           Row& row, Reducers&... reducers) {
  const Range<kRank> range(words);
  const auto begin_of = [&](Word block) { return ShareBegin(range.count, blocks.count, block); };
  if constexpr (sizeof...(Reducers) == 0) {
    Walk(range, begin_of(blocks.first), begin_of(blocks.end), longest, row);
  } else {
    (reducers.Start(begin_of(blocks.end) - begin_of(blocks.first)), ...);
#pragma unroll 1
    for (Word block = blocks.first; block < blocks.end; ++block) {
      Walk(range, begin_of(block), begin_of(block + 1), longest, row);
      (reducers.EndBlock(block), ...);
    }
    (reducers.Finish(), ...);
  }
}

template <int kRank, Order, typename Body, typename... Reducers>
__device__ __forceinline__ void ForEach(const Word* words, Blocks blocks, Body body,
                                        Reducers&... reducers) {
  const auto row = [&](const Index* first, Index length) {
    constexpr int kLast = kRank == 0 ? 0 : kRank - 1;
    Index index[kRank + 1] = {};
    for (int d = 0; d < kRank; ++d) index[d] = first[d];
    const Index end = index[kLast] + length;
#pragma unroll 1
    for (; index[kLast] < end; ++index[kLast]) body(index);
  };
  ForEachRow<kRank>(words, blocks, Extreme<Index>(/*highest=*/true), row, reducers...);
}

// Runs [first, first + width) of a partial's parts, paired as a GPU's block pairs them.
template <typename Op, typename T>
__device__ __noinline__ T CombineRuns(const T* parts, Word count, Word length, Word first,
                                      Word width) {
  if (width == 1) return CombineRun<Op>(parts, count, length, first);
  const Word middle = first + width / 2;
  const T earlier = CombineRuns<Op>(parts, count, length, first, width / 2);
  if (middle * length >= count) return earlier;
  return Op::Combine(earlier, CombineRuns<Op>(parts, count, length, middle, width / 2));
}

template <typename Op>
__device__ void Fold(const Word* words, Blocks blocks) {
  using T = typename Op::Type;
  const FoldArguments<Op> fold(words);
  const Word begin = ShareBegin(fold.count(), blocks.count, blocks.first);
  const Word end = ShareBegin(fold.count(), blocks.count, blocks.end);
  if (T* const partial = fold.wide_target()) {
#pragma unroll 1
    for (Word at = begin; at < end; ++at) partial[at] = Op::Identity();
    return;
  }
  Stored<Op>* const target = fold.target();
  bool has_value = fold.keep();
#pragma unroll 1
  for (Word number = 0; number < fold.partials(); ++number) {
    const T* const partial = fold.partial(number);
    const Word parts = fold.parts(number);
    if (parts == 0) continue;
    if (parts > 1) {
      const Word length = (parts + kBlockThreads - 1) / kBlockThreads;
      const T later = CombineRuns<Op>(partial, parts, length, 0, kBlockThreads);
      *target = FoldOne<Op>(has_value, *target, later);
    } else {
#pragma unroll 1
      for (Word at = begin; at < end; ++at)
        target[at] = FoldOne<Op>(has_value, target[at], partial[at]);
    }
    has_value = true;
  }
  if (has_value) return;
#pragma unroll 1
  for (Word at = begin; at < end; ++at) target[at] = Stored<Op>(Op::Identity());
}

}  // namespace weft
