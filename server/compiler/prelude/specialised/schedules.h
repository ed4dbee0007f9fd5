// What the entries of specialised kernels are written with; see core/plan/specialised_kernel.h.
#pragma once

#include "server/compiler/prelude/cuda/overlap.h"
#include "server/compiler/prelude/specialised/lifted.h"

extern __shared__ __align__(16) char weft_shared[];

namespace weft {

template <int kCount>
struct Arguments {
  Word at[kCount];
};

template <bool kOverlaps>
WEFT_INLINE bool Wait() {
#if __CUDA_ARCH__ >= 900
  if (!kOverlaps) return true;
  WaitForEarlierLaunches();
  // Compilers move loads of read-only arrays across the wait, but not across a test that follows
  // it. The clock takes a century to turn negative.
  return clock64() >= 0;
#else
  return true;
#endif
}

// Returns whether the launch is to run.
template <bool kOverlaps, bool kTriggersEarly>
WEFT_INLINE bool Begin(const Word* predicate_words) {
  if (kTriggersEarly) LetNextLaunchStart();
  if (__builtin_expect(predicate_words == nullptr, 1)) return Wait<kOverlaps>();
  const Predicate predicate(predicate_words);
  return Wait<kOverlaps>() && predicate.IsOpen(threadIdx.x + threadIdx.y + threadIdx.z);
}

// Tells the optimiser that a barrier may change what a __restrict__ pointer points at.
WEFT_INLINE void Share(char* array) { asm volatile("" : : "l"(array) : "memory"); }

template <unsigned kExtent>
WEFT_INLINE unsigned Below(unsigned number) {
  __builtin_assume(number < kExtent);
  return kExtent == 1 ? 0 : number;
}

WEFT_INLINE bool Within(unsigned number, unsigned first, unsigned last) {
  return int(number) >= int(first) && int(number) <= int(last);
}

// For the thread at these coordinates of a whole launch. The variables are `first` and its block.
template <unsigned kX, unsigned kY, unsigned kZ>
WEFT_INLINE Place PlaceAt(Word x, Word y, Word z, const Word (&first)[3], uint3 grid) {
  const unsigned block[] = {unsigned(x) / kX, unsigned(y) / kY, unsigned(z) / kZ};
  return {{unsigned(x) - block[0] * kX, unsigned(y) - block[1] * kY, unsigned(z) - block[2] * kZ},
          {block[0], block[1], block[2]},
          {kX, kY, kZ},
          {grid.x, grid.y, grid.z},
          {x, y, z},
          {first[0], first[1], first[2], block[0], block[1], block[2]}};
}

// For the calling thread, in a block of the same shape. The variables are the thread and the block.
template <unsigned kX, unsigned kY, unsigned kZ>
WEFT_INLINE Place PlaceIn(uint3 block, uint3 grid) {
  const unsigned thread[] = {Below<kX>(threadIdx.x), Below<kY>(threadIdx.y),
                             Below<kZ>(threadIdx.z)};
  return {{thread[0], thread[1], thread[2]},
          {block.x, block.y, block.z},
          {kX, kY, kZ},
          {grid.x, grid.y, grid.z},
          {},
          {thread[0], thread[1], thread[2], block.x, block.y, block.z}};
}

template <int kBytes>
struct alignas((kBytes & -kBytes) > 16 ? 16 : kBytes & -kBytes) Bytes {
  unsigned char at[kBytes];
};
template <int kBytes>
struct UnitOf {
  using Type = Items<unsigned, kBytes / 4>;
};
template <>
struct UnitOf<1> {
  using Type = unsigned char;
};
template <>
struct UnitOf<2> {
  using Type = unsigned short;
};
template <>
struct UnitOf<8> {
  using Type = Word;
};

template <int kBytes>
WEFT_INLINE void CopyBytes(char* to, const char* from) {
  using Unit = typename UnitOf<alignof(Bytes<kBytes>)>::Type;
#pragma unroll
  for (int at = 0; at < kBytes; at += sizeof(Unit)) StoreTo(to + at, LoadFrom<Unit>(from + at));
}

// The whole block copies an array to or from shared memory.
template <unsigned kBytes, unsigned kThreads>
WEFT_INLINE void CopyArray(char* to, const char* from, unsigned thread) {
#pragma unroll 4
  for (unsigned at = 16 * thread; at < kBytes / 16 * 16; at += 16 * kThreads)
    CopyBytes<16>(to + at, from + at);
  for (unsigned at = kBytes / 16 * 16 + thread; at < kBytes; at += kThreads) to[at] = from[at];
}

// `along` gives a thread's coordinate x from its variables, apart from a constant.
template <int kBytes>
WEFT_INLINE Address AddressOfUnit(Word start, const Place& place, uint3 along, unsigned constant) {
  return {start + place.coordinates[0] * kBytes,
          start + constant * kBytes,
          along.x * kBytes,
          along.y * kBytes,
          along.z * kBytes,
          true};
}

template <int kBytes, int kItems, typename To, typename From>
WEFT_INLINE void CopyStage(uint3 along, unsigned constant, const Place* places, const Word* words,
                           const To& to, const From& from) {
  using Unit = typename UnitOf<kBytes>::Type;
  Unit units[kItems];
#pragma unroll
  for (int item = 0; item < kItems; ++item)
    units[item] =
        from.template Load<Unit>(AddressOfUnit<kBytes>(words[1], places[item], along, constant));
#pragma unroll
  for (int item = 0; item < kItems; ++item)
    to.Store(AddressOfUnit<kBytes>(words[0], places[item], along, constant), units[item]);
}

template <int kBytes, int kItems, typename To>
WEFT_INLINE void FillStage(uint3 along, unsigned constant, const Place* places, const Word* words,
                           const To& to) {
  typename UnitOf<kBytes>::Type value;
  memcpy(&value, words + 1, sizeof value);
#pragma unroll
  for (int item = 0; item < kItems; ++item)
    to.Store(AddressOfUnit<kBytes>(words[0], places[item], along, constant), value);
}

// One of a tile's cells.
struct Cell {
  unsigned at[3];
  unsigned element;
  unsigned in_tile;
  bool is_own;  // This block stores it.
};

// `Shape` has SpecialisedKernel::Tiling's numbers, as functions of a dimension.
template <typename Shape>
struct Tile {
  static WEFT_INLINE constexpr int Pitch(int d) {
    return d == 0 ? 1 : Shape::Domain(0) * (d == 1 ? 1 : Shape::Domain(1));
  }
  static WEFT_INLINE constexpr int TilePitch(int d) {
    return d == 0 ? 1 : Shape::Tile(0) * (d == 1 ? 1 : Shape::Tile(1));
  }
  static WEFT_INLINE constexpr int Useful(int d) { return Shape::Tile(d) - 2 * Shape::Halo(d); }
  static WEFT_INLINE int Block(int d) {
    if (Useful(d) >= Shape::Domain(d)) return 0;
    return d == 0 ? blockIdx.x : d == 1 ? blockIdx.y : blockIdx.z;
  }

  // Whether all the block's cells are away from the edges.
  static WEFT_INLINE bool IsInner() {
    bool is_inner = true;
#pragma unroll
    for (int d = 0; d < 3; ++d) {
      const int first = Block(d) * Useful(d) - Shape::Halo(d);
      is_inner &=
          first >= Shape::Edge(d) && first <= Shape::Domain(d) - Shape::Edge(d) - Shape::Tile(d);
    }
    return is_inner;
  }

  template <bool kIsInner>
  static WEFT_INLINE Cell Locate(unsigned x, unsigned y, unsigned z) {
    const unsigned local[] = {x, y, z};
    Cell cell = {{}, 0, 0, true};
#pragma unroll
    for (int d = 0; d < 3; ++d) {
      cell.at[d] = Block(d) * Useful(d) - Shape::Halo(d) + local[d];
      cell.element += cell.at[d] * Pitch(d);
      cell.in_tile += local[d] * TilePitch(d);
      cell.is_own &= local[d] - Shape::Halo(d) < Useful(d) && cell.at[d] < Shape::Domain(d);
    }
    if (kIsInner) return cell;
    cell.is_own &= cell.element < Shape::kCells;
    const int rest = int(cell.element) % Shape::kCells;
    cell.element = rest < 0 ? rest + Shape::kCells : rest;
#pragma unroll
    for (int d = 0; d < 3; ++d) cell.at[d] = cell.element / Pitch(d) % Shape::Domain(d);
    return cell;
  }

  // Whether Distance is a constant.
  template <int kBytes>
  static WEFT_INLINE bool IsFixed(const Address& address) {
    bool is_fixed = address.has_fixed_rest;
#pragma unroll
    for (int d = 0; d < 3; ++d)
      is_fixed &= Shape::Domain(d) == 1 || address.along[d] == kBytes * Pitch(d);
    return is_fixed;
  }

  // How far from the cell an address is, in bytes of the tile. core/plan/specialise/tile.cc rounds
  // in the same way.
  template <int kBytes>
  static WEFT_INLINE int Distance(const Address& address, const Cell& cell) {
    unsigned difference = address.rest;
#pragma unroll
    for (int d = 0; d < 3; ++d) {
      if (Shape::Domain(d) > 1) difference += (address.along[d] - kBytes * Pitch(d)) * cell.at[d];
    }
    constexpr int kAll = Shape::kCells * kBytes;
    int rest = difference;
    if (Shape::kWraps) rest += rest > kAll / 2 ? -kAll : rest < -kAll / 2 ? kAll : 0;
    int distance = 0;
#pragma unroll
    for (int d = 2; d > 0; --d) {
      if (Shape::Domain(d) == 1) continue;
      const int pitch = kBytes * Pitch(d);
      const int bias = Shape::Halo(d) + 1;
      const int steps = (rest + unsigned(pitch / 2) + unsigned(bias) * pitch) / pitch - bias;
      rest -= steps * pitch;
      distance += steps * kBytes * TilePitch(d);
    }
    return distance + rest;
  }
};

// An accessor for an array of which each thread touches only its own element, and that whole. An
// access of another size is in code that no thread comes to.
template <unsigned kArray, int kBytes>
struct InRegister {
  static WEFT_INLINE bool Has(Word address) { return Whole<kArray>::Has(address); }
  WEFT_INLINE char* At(Word) const { return nullptr; }
  template <typename T>
  WEFT_INLINE T Load(Word) const {
    T value = {};
    if (sizeof value == kBytes) memcpy(&value, &element, kBytes);
    return value;
  }
  template <typename T>
  WEFT_INLINE void Store(Word, const T& value) const {
    if (sizeof value == kBytes) memcpy(&element, &value, kBytes);
  }

  typename UnitOf<kBytes>::Type& element;
};

// An accessor for an array that has a tile in shared memory.
template <unsigned kArray, typename Shape, int kBytes>
struct InTile {
  static WEFT_INLINE bool Has(Word address) { return Whole<kArray>::Has(address); }
  WEFT_INLINE char* At(const Address& address) const {
    return start + cell.in_tile * kBytes + Tile<Shape>::template Distance<kBytes>(address, cell);
  }
  template <typename T>
  WEFT_INLINE T Load(const Address& address) const {
    return LoadFrom<T>(At(address));
  }
  template <typename T>
  WEFT_INLINE void Store(const Address& address, const T& value) const {
    StoreTo(At(address), value);
  }

  char* start;
  const Cell& cell;
};

// The same, where the thread's own cells, which are `kApart` apart in the tile, are in registers
// too.
template <unsigned kArray, typename Shape, int kBytes, int kItems, int kApart>
struct Mirrored : InTile<kArray, Shape, kBytes> {
  template <typename T>
  WEFT_INLINE T Load(const Address& address) const {
    const int distance = Tile<Shape>::template Distance<kBytes>(address, this->cell);
    const unsigned other = item + distance / (kApart * kBytes);
    if (Tile<Shape>::template IsFixed<kBytes>(address) && distance % (kApart * kBytes) == 0 &&
        other < kItems)
      return InRegister<kArray, kBytes>{own[other]}.template Load<T>(address);
    return LoadFrom<T>(this->At(address));
  }
  template <typename T>
  WEFT_INLINE void Store(const Address& address, const T& value) const {
    InRegister<kArray, kBytes>{own[item]}.Store(address, value);
    StoreTo(this->At(address), value);
  }

  typename UnitOf<kBytes>::Type (&own)[kItems];
  unsigned item;
};

}  // namespace weft
