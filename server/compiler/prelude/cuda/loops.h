// for_each and fold on a GPU, in blocks of kBlockThreads.
#pragma once

#include "server/compiler/prelude/operands.h"

namespace weft {

// The block that is running, and how many its launch has.
struct Blocks {
  unsigned own;
  unsigned count;
};

template <typename T>
__device__ __forceinline__ T Shuffle(unsigned lanes, T value, unsigned source) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = __shfl_sync(lanes, word, source);
  return Load<T>(words);
}

// Pairs neighbours among the warp's first `used` lanes until lane 0 has the whole.
template <typename Op, typename T>
__device__ __forceinline__ T CombineWarp(T value, int used, int width) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int distance = 1; distance < width; distance *= 2) {
    const T later = Shuffle(~0U, value, lane + distance);
    if (lane % (2 * distance) == 0 && lane + distance < used) value = Op::Combine(value, later);
  }
  return value;
}

// The same for the block's first `used` threads. Every thread calls it.
template <typename Op, typename T>
__device__ T CombineBlock(T value, int used) {
  constexpr int kWarps = kBlockThreads / 32;
  __shared__ __align__(16) char totals[kWarps * sizeof(T)];
  const int warp = threadIdx.x / 32;
  value = CombineWarp<Op>(value, used - 32 * warp, 32);
  if (threadIdx.x % 32 == 0) reinterpret_cast<T*>(totals)[warp] = value;
  __syncthreads();
  if (warp == 0) {
    value = reinterpret_cast<T*>(totals)[threadIdx.x % kWarps];
    value = CombineWarp<Op>(value, (used + 31) / 32, kWarps);
  }
  __syncthreads();
  return value;
}

template <typename Op, bool kInRuns>
class ScalarReducer {
 public:
  using T = typename Op::Type;

  __device__ explicit ScalarReducer(const Word* words) : partial_(Address<T>(words[0])) {}

  __device__ void combine(T value) { own_.Add(value); }

  __device__ void Start(Word) {}
  __device__ void EndBlock(Word block) {
    const T total = CombineBlock<Op>(own_.Take(), kBlockThreads);
    if (threadIdx.x == 0) partial_[block] = total;
  }
  __device__ void Finish() {}

 private:
  T* partial_;
  Accumulator<Op, kInRuns> own_;
};

template <typename Op, typename T = typename Op::Type>
inline constexpr bool kHasAtomic =
    (kOneOf<T, float, double> && kSame<Op, Sum<T>>) ||
    (kInteger<T> && sizeof(T) >= 4 && kOneOf<Op, Sum<T>, Min<T>, Max<T>, And<T>, Or<T>, Xor<T>>);

template <typename T>
inline constexpr bool kFitsCompareAndSwap = sizeof(T) <= 8 && (sizeof(T) & (sizeof(T) - 1)) == 0;

template <typename Op, typename T>
__device__ __forceinline__ void ApplyAtomic(T* bin, T value) {
  if constexpr (kSame<Op, Min<T>>) {
    atomicMin(bin, value);
  } else if constexpr (kSame<Op, Max<T>>) {
    atomicMax(bin, value);
  } else if constexpr (kSame<T, long long>) {
    if constexpr (kSame<Op, Sum<T>>) atomicAdd(reinterpret_cast<Word*>(bin), value);
    if constexpr (kSame<Op, And<T>>) atomicAnd(reinterpret_cast<Word*>(bin), value);
    if constexpr (kSame<Op, Or<T>>) atomicOr(reinterpret_cast<Word*>(bin), value);
    if constexpr (kSame<Op, Xor<T>>) atomicXor(reinterpret_cast<Word*>(bin), value);
  } else {
    if constexpr (kSame<Op, Sum<T>>) atomicAdd(bin, value);
    if constexpr (kSame<Op, And<T>>) atomicAnd(bin, value);
    if constexpr (kSame<Op, Or<T>>) atomicOr(bin, value);
    if constexpr (kSame<Op, Xor<T>>) atomicXor(bin, value);
  }
}

// Swaps the aligned `Cell` that holds the bin.
template <typename Op, typename Cell, typename T>
__device__ __forceinline__ void ApplyBySwapping(T* bin, T value) {
  const unsigned offset = sizeof(T) < sizeof(Cell) ? reinterpret_cast<Word>(bin) % sizeof(Cell) : 0;
  Cell* const cell = reinterpret_cast<Cell*>(reinterpret_cast<char*>(bin) - offset);
  const Cell mask = Cell(~Word{0} >> (64 - 8 * sizeof(T))) << 8 * offset;
  Cell seen = *const_cast<volatile Cell*>(cell), expected;
  do {
    expected = seen;
    const Cell earlier = expected >> 8 * offset;
    const T combined = Op::Combine(Load<T>(&earlier), value);
    Cell bits = 0;
    memcpy(&bits, &combined, sizeof(T));
    seen = atomicCAS(cell, expected, (expected & ~mask) | bits << 8 * offset);
  } while (seen != expected);
}

template <typename Op, typename T>
__device__ __forceinline__ void ApplyUnderLock(T* bin, T value, unsigned* lock) {
  for (bool done = false; !done;) {
    if (atomicCAS(lock, 0, 1) != 0) continue;
    __threadfence();
    volatile char* const bytes = reinterpret_cast<char*>(bin);
    char copy[sizeof(T)];
    for (unsigned at = 0; at < sizeof(T); ++at) copy[at] = bytes[at];
    const T combined = Op::Combine(Load<T>(copy), value);
    memcpy(copy, &combined, sizeof(T));
    for (unsigned at = 0; at < sizeof(T); ++at) bytes[at] = copy[at];
    __threadfence();
    atomicExch(lock, 0);
    done = true;
  }
}

inline constexpr unsigned kDeviceLocks = 4096;
static __device__ unsigned weft_device_locks[kDeviceLocks];

// `locks` are for elements that no atomic instruction can swap.
template <typename Op, unsigned kLocks, typename T>
__device__ __forceinline__ void Scatter(T* bins, Index flat, T value, unsigned* locks) {
  if constexpr (kHasAtomic<PlainOperator<Op>>) {
    ApplyAtomic<PlainOperator<Op>>(bins + flat, value);
  } else {
    // One lane acts for all that have the same bin, or they would keep defeating each other.
    const unsigned peers = __match_any_sync(__activemask(), reinterpret_cast<Word>(bins + flat));
    T total = value;
    for (unsigned rest = peers & (peers - 1); rest != 0; rest &= rest - 1) {
      total = Op::Combine(total, Shuffle(peers, value, __ffs(rest) - 1));
    }
    if (threadIdx.x % 32 != __ffs(peers) - 1) return;
    if constexpr (!kFitsCompareAndSwap<T>) {
      ApplyUnderLock<Op>(bins + flat, total, locks + Word(flat) % kLocks);
    } else if constexpr (sizeof(T) == 8) {
      ApplyBySwapping<Op, Word>(bins + flat, total);
    } else {
      ApplyBySwapping<Op, unsigned>(bins + flat, total);
    }
  }
}

// Array `kNumber` of the `kArrays` that a kernel reduces with commutative operators.
template <typename Op, int kRank, int kNumber, int kArrays>
class ArrayReducer
    : public Bins<ArrayReducer<Op, kRank, kNumber, kArrays>, typename Op::Type, kRank> {
 public:
  using T = typename Op::Type;

  __device__ explicit ArrayReducer(const Word* words)
      : Bins<ArrayReducer, T, kRank>(words), partial_(Address<T>(words[0])) {}

  // A thread holds its last bin in a register, for as long as it keeps coming to that one.
  __device__ __forceinline__ void Put(Index flat, T value) {
    if constexpr (kArithmetic<T>) {
      if (flat == held_bin_) {
        held_ = Op::Combine(held_, value);
        return;
      }
      Release();
      held_bin_ = flat;
      held_ = value;
    } else {
      PutNow(flat, value);
    }
  }

  // A block has bins of its own if they fit, unless there are too many to pay for themselves.
  __device__ void Start(Word indices) {
    is_private_ = this->size() <= kPrivateBytes / sizeof(T) && this->size() <= 4 * indices;
    if (!is_private_) return;
    for (unsigned at = threadIdx.x; at < this->size(); at += kBlockThreads) {
      PrivateBins()[Spread(at)] = Op::Identity();
    }
    if (!kFitsCompareAndSwap<T> && threadIdx.x < kBlockLocks) BlockLocks()[threadIdx.x] = 0;
    __syncthreads();
  }
  __device__ void EndBlock(Word) {}
  __device__ void Finish() {
    if constexpr (kArithmetic<T>) {
      __syncwarp();
      Release();
    }
    if (!is_private_) return;
    __syncthreads();
    for (unsigned at = threadIdx.x; at < this->size(); at += kBlockThreads) {
      const T value = PrivateBins()[Spread(at)];
      if constexpr (kArithmetic<T>) {
        if (value == Op::Identity()) continue;
      }
      Scatter<Op, kDeviceLocks>(partial_, at, value, weft_device_locks);
    }
  }

 private:
  // Leaves room for a multiprocessor's full load of blocks.
  static constexpr unsigned kPrivateBytes =
      kArrays <= 64 ? 16384 / kArrays / 256 * 256 : 16384 / kArrays / 16 * 16;
  static constexpr unsigned kBlockLocks = 64;

  static constexpr Index kNoBin = -1;

  // A warp that has one bin gives it one value.
  __device__ __forceinline__ void Release() {
    if (held_bin_ == kNoBin) return;
    if (__activemask() == ~0U && __all_sync(~0U, held_bin_ == __shfl_sync(~0U, held_bin_, 0))) {
      held_ = CombineWarp<Op>(held_, 32, 32);
      if (threadIdx.x % 32 != 0) return;
    }
    PutNow(held_bin_, held_);
  }

  __device__ __forceinline__ void PutNow(Index flat, T value) {
    if (is_private_) {
      Scatter<Op, kBlockLocks>(PrivateBins(), Spread(flat), value, BlockLocks());
    } else {
      Scatter<Op, kDeviceLocks>(partial_, flat, value, weft_device_locks);
    }
  }

  // Bins that lie a power of two apart would otherwise share a bank of shared memory.
  __device__ static unsigned Spread(unsigned bin) {
    return kPrivateBytes % (32 * sizeof(T)) == 0 ? bin ^ (bin / 32 % 32) : bin;
  }
  __device__ static T* PrivateBins() {
    __shared__ __align__(16) char bins[kPrivateBytes];
    return reinterpret_cast<T*>(bins);
  }
  __device__ static unsigned* BlockLocks() {
    __shared__ unsigned locks[kBlockLocks];
    return locks;
  }

  T* partial_;
  bool is_private_ = false;
  Index held_bin_ = kNoBin;
  T held_ = Op::Identity();
};

template <int kRank, Order kOrder, typename Body, typename... Reducers>
__device__ __forceinline__ void ForEach(const Word* words, Blocks blocks, Body body,
                                        Reducers&... reducers) {
  const Range<kRank> range(words);
  const Word thread = Word{blocks.own} * kBlockThreads + threadIdx.x;
  const Word threads = Word{blocks.count} * kBlockThreads;
  Word flat = thread, end = range.count, step = threads;
  if constexpr (kOrder == Order::kRuns) {
    flat = ShareBegin(range.count, threads, thread);
    end = ShareBegin(range.count, threads, thread + 1);
    step = 1;
  } else if constexpr (kOrder == Order::kSequential) {
    if (thread != 0) end = 0;
    step = 1;
  }
  (reducers.Start(Word(float(range.count) / blocks.count)), ...);
  for (; flat < end; flat += step) {
    Index index[kRank + 1];
    if (kRank > 1 && range.count <= 0xFFFFFFFF) {
      range.Locate(unsigned(flat), index);
    } else {
      range.Locate(flat, index);
    }
    body(index);
  }
  (reducers.EndBlock(blocks.own), ...);
  (reducers.Finish(), ...);
}

template <typename Op>
__device__ __forceinline__ void Fold(const Word* words, Blocks blocks) {
  using T = typename Op::Type;
  const FoldArguments<Op> fold(words);
  if (fold.count() != 1 || fold.wide_target() != nullptr) {
    const Word threads = Word{blocks.count} * kBlockThreads;
    for (Word at = Word{blocks.own} * kBlockThreads + threadIdx.x; at < fold.count();
         at += threads) {
      if (T* const partial = fold.wide_target()) {
        partial[at] = Op::Identity();
        continue;
      }
      Stored<Op> value = fold.keep() ? fold.target()[at] : Stored<Op>(Op::Identity());
      for (Word number = 0; number < fold.partials(); ++number) {
        value = FoldOne<Op>(number != 0 || fold.keep(), value, fold.partial(number)[at]);
      }
      fold.target()[at] = value;
    }
    return;
  }
  Stored<Op> value = fold.keep() && threadIdx.x == 0 ? *fold.target() : Stored<Op>(Op::Identity());
  for (Word number = 0; number < fold.partials(); ++number) {
    const unsigned parts = fold.parts(number);
    if (parts == 0) continue;
    const unsigned length = (parts + kBlockThreads - 1) / kBlockThreads;
    const unsigned runs = (parts + length - 1) / length;
    T later = threadIdx.x < runs ? CombineRun<Op>(fold.partial(number), parts, length, threadIdx.x)
                                 : Op::Identity();
    if (runs > 1) later = CombineBlock<Op>(later, runs);
    if (threadIdx.x == 0) value = FoldOne<Op>(number != 0 || fold.keep(), value, later);
  }
  if (threadIdx.x == 0) *fold.target() = value;
}

// The batched entry of a fold, whose arguments vary in length. core/graph/kernel.h has the layout.
template <typename Op>
__device__ __forceinline__ void FoldRow(const char* table, unsigned row_bytes) {
  const unsigned words = row_bytes / sizeof(Word);
  const Word* const row = reinterpret_cast<const Word*>(table) + Word{blockIdx.x} * words;
  if (row_bytes % 2 == 1 && *Address<const Word>(row[words - 1]) == 0) return;
  const unsigned blocks = __ldg(row + 1) >> 32;
  if (blockIdx.y < blocks) Fold<Op>(row + 2, {blockIdx.y, blocks});
}

}  // namespace weft
