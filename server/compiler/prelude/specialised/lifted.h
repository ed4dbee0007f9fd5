// What lifted kernels are written with; see server/compiler/lift/lift.h.
#pragma once

#define WEFT_INLINE __device__ __forceinline__

namespace weft {

using Word = unsigned long long;
using U8 = unsigned char;
using U16 = unsigned short;
using U32 = unsigned;
using U64 = Word;
using S8 = signed char;
using S16 = short;
using S32 = int;
using S64 = long long;

WEFT_INLINE float Real(U32 bits) { return __uint_as_float(bits); }
WEFT_INLINE double Real(U64 bits) { return __longlong_as_double(bits); }
WEFT_INLINE U32 Bits(float real) { return __float_as_uint(real); }
WEFT_INLINE U64 Bits(double real) { return __double_as_longlong(real); }

template <typename T>
WEFT_INLINE T ShiftLeft(T a, unsigned places) {
  return places < 8 * sizeof(T) ? a << places : 0;
}

template <typename T>
WEFT_INLINE T ShiftRight(T a, unsigned places) {
  constexpr unsigned kLast = 8 * sizeof(T) - 1;
  return places <= kLast ? a >> places : a >> kLast >> 1;
}

// C++ leaves the cases undefined that these test for.
template <typename T>
WEFT_INLINE T Divide(T a, T b) {
  return b == 0 ? T(-1) : T(-1) < T(0) && b == T(-1) ? T(0 - Word(a)) : a / b;
}
template <typename T>
WEFT_INLINE T Remainder(T a, T b) {
  return b == 0 ? T(-1) : T(-1) < T(0) && b == T(-1) ? 0 : a % b;
}

// What a thread knows of its launch.
struct Place {
  unsigned thread[3];
  unsigned block[3];
  unsigned block_extent[3];
  unsigned grid_extent[3];
  Word coordinates[3];
  Word variables[6];  // See LiftRequest.
};

// Its low 32 bits are `rest` plus the place's first variables times `along`. In a tile, those are
// the cell's coordinates, so constants here show which neighbour an address means.
struct Address {
  WEFT_INLINE Address(Word address) : value(address), rest(unsigned(address)) {}
  WEFT_INLINE Address(Word address, Word constant, unsigned x, unsigned y, unsigned z,
                      bool is_fixed)
      : value(address), rest(unsigned(constant)), along{x, y, z}, has_fixed_rest(is_fixed) {}
  WEFT_INLINE operator Word() const { return value; }

  Word value;
  unsigned rest;
  unsigned along[3] = {};
  bool has_fixed_rest = false;
};

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Items {
  T at[kCount];
};

// Stages may see the same bytes as different types.
template <typename T>
WEFT_INLINE T LoadFrom(const char* address) {
  T value;
  memcpy(&value, __builtin_assume_aligned(address, alignof(T)), sizeof value);
  return value;
}
template <typename T>
WEFT_INLINE void StoreTo(char* address, const T& value) {
  memcpy(__builtin_assume_aligned(address, alignof(T)), &value, sizeof value);
}

// A lifted kernel never sees a real pointer. Each array seems to start at a constant, so the
// optimiser knows which one every access is to.
WEFT_INLINE constexpr Word StartOf(unsigned array) { return Word{array + 1} << 48; }

// An *accessor* has these members. This one is for a whole array, in global or shared memory.
template <unsigned kArray>
struct Whole {
  static WEFT_INLINE bool Has(Word address) { return address >> 48 == kArray + 1; }
  WEFT_INLINE char* At(Word address) const { return start + (address - StartOf(kArray)); }
  template <typename T>
  WEFT_INLINE T Load(Word address) const {
    return LoadFrom<T>(At(address));
  }
  template <typename T>
  WEFT_INLINE void Store(Word address, const T& value) const {
    StoreTo(At(address), value);
  }

  char* start;
};

}  // namespace weft
