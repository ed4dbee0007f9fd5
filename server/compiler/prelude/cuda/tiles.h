// Simple and fused kernels on a GPU. A thread loads its own elements of each array into registers,
// runs the loops' bodies on them, and stores them. Which thread has which index follows from the
// range, the number of blocks and the vector width alone, so that fusing changes no reduction.
#pragma once

#include "server/compiler/prelude/cuda/loops.h"

namespace weft {

// A thread has so many indices of a tile.
inline constexpr int kLanes = 4;
inline constexpr unsigned kTileIndices = kLanes * kBlockThreads;

// A thread's own elements of one array, which has no memory if `kMayVanish` and its pointer is
// null.
template <typename T, int kRank, bool kLoaded, bool kMayVanish>
class OwnElements {
 public:
  __device__ explicit OwnElements(const Word* words)
      : array_(words), exists_(!kMayVanish || words[0] != 0) {}

  template <typename Seen>
  __device__ __forceinline__ Array<Seen, kRank> View(int lane, bool in_registers) {
    return {array_, in_registers ? &values_[lane] : array_.data(), in_registers};
  }

  // Hides a value from the optimiser, as memory would between two tasks.
  __device__ __forceinline__ void Seal(int lane) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &values_[lane], sizeof(T));
#pragma unroll
    for (unsigned& word : words) asm("" : "+r"(word));
    values_[lane] = Load<T>(words);
  }

  __device__ __forceinline__ bool Covers(const Range<kRank>& range) const {
    bool covers = true;
    for (int d = 0; d < kRank; ++d) {
      covers &= range.begin[d] >= 0 && range.begin[d] + range.extent[d] <= array_.extent(d);
    }
    return covers;
  }

  // Whether a range that it covers is one stretch of its memory, and aligned for vectors.
  template <int kWidth>
  __device__ __forceinline__ bool IsDense(const Range<kRank>& range) const {
    bool dense =
        reinterpret_cast<Word>(array_.data() + FirstOf(range)) % alignof(Vector<kWidth>) == 0;
    for (int d = 1; d < kRank; ++d) dense &= range.extent[d] == array_.extent(d);
    return dense;
  }

  template <int kWidth>
  __device__ __forceinline__ void LoadDense(const Range<kRank>& range, Word flat) {
    if (!IsLoaded()) return;
    const auto* vectors = VectorsAt<kWidth>(range, flat);
#pragma unroll
    for (int part = 0; part < kLanes / kWidth; ++part) {
      const Vector<kWidth> vector = vectors[part * kBlockThreads];
#pragma unroll
      for (int at = 0; at < kWidth; ++at) values_[part * kWidth + at] = vector.elements[at];
    }
  }

  template <int kWidth>
  __device__ __forceinline__ void StoreDense(const Range<kRank>& range, Word flat) const {
    if (!exists_) return;
    auto* vectors = VectorsAt<kWidth>(range, flat);
#pragma unroll
    for (int part = 0; part < kLanes / kWidth; ++part) {
      Vector<kWidth> vector;
#pragma unroll
      for (int at = 0; at < kWidth; ++at) vector.elements[at] = values_[part * kWidth + at];
      vectors[part * kBlockThreads] = vector;
    }
  }

  template <int kCount>
  __device__ __forceinline__ void Gather(const Index (&indices)[kCount][kRank + 1]) {
    if (!IsLoaded()) return;
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) values_[lane] = At(indices[lane]);
  }

  template <int kCount>
  __device__ __forceinline__ void Scatter(const Index (&indices)[kCount][kRank + 1]) const {
    if (!exists_) return;
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) At(indices[lane]) = values_[lane];
  }

 private:
  template <int kWidth>
  struct alignas(kWidth * sizeof(T) < 16 ? kWidth * sizeof(T) : 16) Vector {
    T elements[kWidth];
  };

  __device__ __forceinline__ bool IsLoaded() const { return kLoaded && exists_; }
  __device__ __forceinline__ T& At(const Index* index) const {
    return array_.data()[array_.PositionOf(index)];
  }

  __device__ __forceinline__ Index FirstOf(const Range<kRank>& range) const {
    Index first = range.begin[0];
    for (int d = 1; d < kRank; ++d) first *= range.extent[d];
    return first;
  }

  template <int kWidth>
  __device__ __forceinline__ Vector<kWidth>* VectorsAt(const Range<kRank>& range, Word flat) const {
    return reinterpret_cast<Vector<kWidth>*>(array_.data() + FirstOf(range) + flat);
  }

  const Array<T, kRank> array_;
  const bool exists_;
  T values_[kLanes] = {};
};

// A thread's share of a whole tile: vectors of `kWidth` indices, a block's width apart.
template <int kRank, int kWidth>
class WholeTile {
 public:
  static constexpr bool kInRegisters = true;

  __device__ __forceinline__ WholeTile(const Range<kRank>& range, Word tile, bool dense)
      : range_(range), flat_(tile * kTileIndices + threadIdx.x * kWidth), dense_(dense) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      Index* const index = indices_[lane];
      const Word flat = flat_ + lane / kWidth * kWidth * kBlockThreads + lane % kWidth;
      if constexpr (kRank == 1) {
        range.Locate(flat, index);
      } else if (lane % kWidth == 0) {
        range.Locate(unsigned(flat), index);
      } else {
        bool carry = true;
#pragma unroll
        for (int d = kRank - 1; d >= 0; --d) {
          index[d] = indices_[lane - 1][d] + carry;
          carry = d > 0 && index[d] == range.begin[d] + range.extent[d];
          if (carry) index[d] = range.begin[d];
        }
      }
    }
  }

  // Its indices start at `first`, and are `step` apart along one dimension.
  __device__ __forceinline__ WholeTile(const Range<kRank>& range, const Index* first, int along,
                                       unsigned step)
      : range_(range), flat_(0), dense_(false) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int d = 0; d < kRank; ++d) indices_[lane][d] = first[d] + (d == along ? lane * step : 0);
    }
  }

  template <typename... Arrays>
  __device__ __forceinline__ void Load(Arrays&... arrays) const {
    if (dense_) {
      (arrays.template LoadDense<kWidth>(range_, flat_), ...);
    } else {
      (arrays.Gather(indices_), ...);
    }
  }

  __device__ static constexpr int size() { return kLanes; }
  __device__ __forceinline__ void Locate(int lane, Index* index) const {
    for (int d = 0; d < kRank; ++d) index[d] = indices_[lane][d];
  }

  template <typename... Arrays>
  __device__ __forceinline__ void Store(const Arrays&... arrays) const {
    if (dense_) {
      (arrays.template StoreDense<kWidth>(range_, flat_), ...);
    } else {
      (arrays.Scatter(indices_), ...);
    }
  }

 private:
  const Range<kRank>& range_;
  const Word flat_;
  const bool dense_;
  Index indices_[kLanes][kRank + 1];
};

// A task alone may have a range that goes beyond its arrays, so only fused ones use registers here.
template <int kRank, bool kFused>
class OneIndex {
 public:
  static constexpr bool kInRegisters = kFused;

  __device__ __forceinline__ OneIndex(const Range<kRank>& range, Word flat) {
    if (kRank > 1 && range.count <= 0xFFFFFFFF) {
      range.Locate(unsigned(flat), indices_[0]);
    } else {
      range.Locate(flat, indices_[0]);
    }
  }

  __device__ __forceinline__ explicit OneIndex(const Index* index) {
    for (int d = 0; d < kRank; ++d) indices_[0][d] = index[d];
  }

  template <typename... Arrays>
  __device__ __forceinline__ void Load(Arrays&... arrays) const {
    if constexpr (kFused) (arrays.Gather(indices_), ...);
  }

  __device__ static constexpr int size() { return 1; }
  __device__ __forceinline__ void Locate(int lane, Index* index) const {
    for (int d = 0; d < kRank; ++d) index[d] = indices_[lane][d];
  }

  template <typename... Arrays>
  __device__ __forceinline__ void Store(const Arrays&... arrays) const {
    if constexpr (kFused) (arrays.Scatter(indices_), ...);
  }

 private:
  Index indices_[1][kRank + 1];
};

// How a range lies in the arrays whose own elements go through registers.
struct Fit {
  bool inside;
  bool dense;
};

template <int kRank, int kWidth, bool kFused, typename... Arrays>
__device__ __forceinline__ Fit FitOf(const Word* words, const Arrays&... arrays) {
  const Range<kRank> range(words);
  return {kFused || (arrays.Covers(range) && ...), (arrays.template IsDense<kWidth>(range) && ...)};
}

template <int kRank, int kWidth, bool kFused, typename OnTile, typename OnIndex,
          typename... Reducers>
__device__ __forceinline__ void ForEachTile(const Word* words, Blocks blocks, Fit fit,
                                            OnTile on_tile, OnIndex on_index,
                                            Reducers&... reducers) {
  const Range<kRank> range(words);
  const Word threads = Word{blocks.count} * kBlockThreads;
  (reducers.Start(Word(float(range.count) / blocks.count)), ...);
  Word done = 0;
  if (range.count > threads && (kRank == 1 || range.count <= 0xFFFFFFFF) && fit.inside) {
    const Word tiles = range.count / kTileIndices;
#pragma unroll 1
    for (Word tile = blocks.own; tile < tiles; tile += blocks.count) {
      // All other kernels go forwards, so the cache has the end of what this one reads after them,
      // and the start of what they read after it. A reduction's tree fixes its order.
      const Word own = sizeof...(Reducers) == 0 ? tiles - 1 - tile : tile;
      on_tile(WholeTile<kRank, kWidth>(range, own, fit.dense));
    }
    done = tiles * kTileIndices;
  }
#pragma unroll 1
  for (Word flat = done + Word{blocks.own} * kBlockThreads + threadIdx.x; flat < range.count;
       flat += threads) {
    on_index(OneIndex<kRank, kFused>(range, flat));
  }
  (reducers.EndBlock(blocks.own), ...);
  (reducers.Finish(), ...);
}

// For reductions along the dimension `kAlong`. Each thread walks a stretch of it, and so keeps
// coming to the bin that it holds.
template <int kAlong, int kRank, int kWidth, bool kFused, typename OnTile, typename OnIndex,
          typename... Reducers>
__device__ __forceinline__ void ForEachWalk(const Word* words, Blocks blocks, Fit fit,
                                            OnTile on_tile, OnIndex on_index,
                                            Reducers&... reducers) {
  constexpr bool kAlongRows = kAlong == kRank - 1;
  constexpr unsigned kStepsOfAWalk = 64;
  const Range<kRank> range(words);
  const unsigned threads = blocks.count * kBlockThreads;
  (reducers.Start(Word(float(range.count) / blocks.count)), ...);
  if (range.count != 0) {
    const Word length = range.extent[kAlong];
    Range<kRank> across = range;
    across.extent[kAlong] = 1;
    across.count = range.count / length;
    // So many walks share each line. Along rows, neighbours then read neighbouring elements.
    Word step = max(length / kStepsOfAWalk, threads / across.count);
    if (kAlongRows) step = step >= 32 ? step / 32 * 32 : max(step, min(length / kLanes, Word{8}));
    step = min(max(step, Word{1}), min(length, Word{1} << 28));
    const bool is_short = across.count * step <= 0xFFFFFFFF;
#pragma unroll 1
    for (Word walk = blocks.own * kBlockThreads + threadIdx.x; walk < across.count * step;
         walk += threads) {
      const Word divisor = kAlongRows ? step : across.count;
      const Word quotient = is_short ? unsigned(walk) / unsigned(divisor) : walk / divisor;
      const Word remainder = walk - quotient * divisor;
      Index index[kRank + 1];
      const Word line = kAlongRows ? quotient : remainder;
      is_short ? across.Locate(unsigned(line), index) : across.Locate(line, index);
      index[kAlong] += kAlongRows ? remainder : quotient;
      const Index end = range.begin[kAlong] + length;
#pragma unroll 1
      for (; fit.inside && index[kAlong] + Index((kLanes - 1) * step) < end;
           index[kAlong] += kLanes * step)
        on_tile(WholeTile<kRank, kWidth>(range, index, kAlong, step));
#pragma unroll 1
      for (; index[kAlong] < end; index[kAlong] += step) on_index(OneIndex<kRank, kFused>(index));
    }
  }
  (reducers.Finish(), ...);
}

// Whether this block folds and runs the tail; see core/graph/fusion.h. Every thread calls it.
__device__ __forceinline__ bool EndsLaunch(const Word* ticket, Blocks blocks) {
  __syncthreads();
  if (ticket[0] == 0) return blocks.own == 0;
  bool last = false;
  if (threadIdx.x == 0) {
    // Lighter than a __threadfence() on each side, which is sequentially consistent.
    unsigned finished;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(finished)
                 : "l"(ticket[0] + sizeof(unsigned) * ticket[1]), "r"(blocks.count - 1)
                 : "memory");
    last = finished == blocks.count - 1;
  }
  return __syncthreads_or(last);
}

template <typename Op>
__device__ __forceinline__ void FoldOwnPartial(const Word* target, Word partial, Blocks blocks) {
  const Word fold[] = {target[0], 1, target[1], 1, partial, blocks.count};
  if (target[0] != 0) Fold<Op>(fold, {0, 1});
}

__device__ __forceinline__ bool RunsTail() { return threadIdx.x == 0; }

}  // namespace weft
