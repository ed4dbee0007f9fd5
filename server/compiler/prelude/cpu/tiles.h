// Fused kernels on the CPU. Each loop in turn runs over a strip of indices, short enough that what
// one leaves for the next is still in the nearest cache.
#pragma once

#include "server/compiler/prelude/cpu/loops.h"

namespace weft {

inline constexpr Index kStripIndices = 256;

// An array of which the loops touch only their own elements. If its pointer is null, a strip of it
// is all that ever exists.
template <typename T, int kRank, bool kLoaded, bool kMayVanish>
class OwnElements {
 public:
  struct Room {
    alignas(64) char bytes[kMayVanish ? kStripIndices * sizeof(T) : 1];
  };

  // The room is an object apart so that this one can stay in registers.
  __device__ OwnElements(const Word* words, Room& room) : array_(words), strip_(room.bytes) {
    asm volatile("" : "+l"(strip_) : : "memory");
  }

  __device__ __forceinline__ void MoveTo(const Index* index) {
    origin_ = array_.data();
    if (origin_ != nullptr) return;
    origin_ =
        reinterpret_cast<T*>(reinterpret_cast<Word>(strip_) - array_.PositionOf(index) * sizeof(T));
  }

  template <typename Seen>
  __device__ __forceinline__ Array<Seen, kRank> View(Index, bool) const {
    return {array_, origin_, /*is_one_element=*/false};
  }
  __device__ void Seal(Index) {}

 private:
  const Array<T, kRank> array_;
  T* origin_ = nullptr;
  char* strip_;
};

// Indices that differ only in the last.
template <int kRank>
class Strip {
 public:
  static constexpr bool kInRegisters = false;

  __device__ Strip(const Index* first, Index length) : length_(length) {
    for (int d = 0; d < kRank; ++d) first_[d] = first[d];
  }

  template <typename... Arrays>
  __device__ __forceinline__ void Load(Arrays&... arrays) const {
    (arrays.MoveTo(first_), ...);
  }

  __device__ Index size() const { return length_; }
  __device__ __forceinline__ void Locate(Index lane, Index* index) const {
    for (int d = 0; d < kRank; ++d) index[d] = first_[d];
    index[kRank - 1] += lane;
  }

  template <typename... Arrays>
  __device__ __forceinline__ void Store(const Arrays&...) const {
    EndTask();
  }

 private:
  Index first_[kRank];
  Index length_;
};

template <int kRank, typename Loops, typename... Reducers>
__device__ __forceinline__ void ForEachStrip(const Word* words, Blocks blocks, Loops loops,
                                             Reducers&... reducers) {
  const auto run = [&](const Index* index, Index length) { loops(Strip<kRank>(index, length)); };
  ForEachRow<kRank>(words, blocks, kStripIndices, run, reducers...);
}

// Whether these blocks fold and run the tail; see core/graph/fusion.h.
__device__ inline bool EndsLaunch(const Word* ticket, Blocks blocks) {
  if (ticket[0] == 0) return blocks.first == 0;
  unsigned* const finished = Address<unsigned>(ticket[0]) + ticket[1];
  const unsigned own = blocks.end - blocks.first;
  __threadfence();
  if (atomicAdd(finished, own) + own != blocks.count) return false;
  __threadfence();
  *finished = 0;
  return true;
}

template <typename Op>
__device__ void FoldOwnPartial(const Word* target, Word partial, Blocks blocks) {
  const Word fold[] = {target[0], 1, target[1], 1, partial, blocks.count};
  if (target[0] != 0) Fold<Op>(fold, {0, 1, 1});
}

__device__ inline bool RunsTail() { return true; }

}  // namespace weft
