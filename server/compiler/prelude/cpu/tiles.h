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
  OwnElements(const Word* words, Room& room) : array_(words), strip_(room.bytes) {
    asm volatile("" : "+r"(strip_) : : "memory");
  }

  __forceinline__ void MoveTo(const Index* index) {
    origin_ = array_.data();
    if (origin_ != nullptr) return;
    origin_ =
        reinterpret_cast<T*>(reinterpret_cast<Word>(strip_) - array_.PositionOf(index) * sizeof(T));
  }

  template <typename Seen>
  __forceinline__ Array<Seen, kRank> View(Index, bool) const {
    return {array_, origin_, /*is_one_element=*/false};
  }
  void Seal(Index) {}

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

  Strip(const Index* first, Index length) : length_(length) {
    for (int d = 0; d < kRank; ++d) first_[d] = first[d];
  }

  template <typename... Arrays>
  __forceinline__ void Load(Arrays&... arrays) const {
    (arrays.MoveTo(first_), ...);
  }

  Index size() const { return length_; }
  __forceinline__ void Locate(Index lane, Index* index) const {
    for (int d = 0; d < kRank; ++d) index[d] = first_[d];
    index[kRank - 1] += lane;
  }

  template <typename... Arrays>
  __forceinline__ void Store(const Arrays&...) const {
    EndTask();
  }

 private:
  Index first_[kRank];
  Index length_;
};

template <int kRank, typename Loops, typename... Reducers>
__forceinline__ void ForEachStrip(const Word* words, Blocks blocks, Loops loops,
                                  Reducers&... reducers) {
  const auto run = [&](const Index* index, Index length)
                       __attribute__((always_inline)) { loops(Strip<kRank>(index, length)); };
  ForEachRow<kRank>(words, blocks, kStripIndices, run, reducers...);
}

// Whether these blocks fold and run the tail; see core/graph/fusion.h.
inline bool EndsLaunch(const Word* ticket, Blocks blocks) {
  if (ticket[0] == 0) return blocks.first == 0;
  unsigned* const finished = Address<unsigned>(ticket[0]) + ticket[1];
  if (__atomic_add_fetch(finished, blocks.end - blocks.first, __ATOMIC_ACQ_REL) != blocks.count) {
    return false;
  }
  *finished = 0;
  return true;
}

template <typename Op>
void FoldOwnPartial(const Word* target, Word partial, Blocks blocks) {
  const Word fold[] = {target[0], 1, target[1], 1, partial, blocks.count};
  if (target[0] != 0) Fold<Op>(fold, {0, 1, 1});
}

inline bool RunsTail() { return true; }

}  // namespace weft
