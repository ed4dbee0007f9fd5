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

// A register of a tile's cell. Its low 32 bits are always `rest` plus the cell's coordinates times
// `along`. For the usual index those are all constants, so the optimiser finds which neighbour an
// address means without having to rearrange the kernel's own arithmetic.
template <typename T>
struct Tracked {
  WEFT_INLINE Tracked(T number = 0) : value(number), rest(unsigned(number)) {}
  template <typename U>
  WEFT_INLINE Tracked(T number, const Tracked<U>& like)
      : value(number), rest(like.rest), along{like.along[0], like.along[1], like.along[2]} {}
  WEFT_INLINE operator T() const { return value; }
  WEFT_INLINE bool is_fixed() const { return (along[0] | along[1] | along[2]) == 0; }

  T value;
  unsigned rest;
  unsigned along[3] = {};
};

template <typename T>
WEFT_INLINE Tracked<T> operator+(Tracked<T> a, const Tracked<T>& b) {
  a.value += b.value;
  a.rest += b.rest;
  for (int d = 0; d < 3; ++d) a.along[d] += b.along[d];
  return a;
}

template <typename T>
WEFT_INLINE Tracked<T> Scaled(Tracked<T> a, T factor) {
  a.value *= factor;
  a.rest *= unsigned(factor);
  for (int d = 0; d < 3; ++d) a.along[d] *= unsigned(factor);
  return a;
}

template <typename T>
WEFT_INLINE Tracked<T> operator-(const Tracked<T>& a, const Tracked<T>& b) {
  Tracked<T> difference = a + Scaled(b, ~T{0});
  difference.value = a.value - b.value;
  return difference;
}

template <typename T>
WEFT_INLINE Tracked<T> operator*(const Tracked<T>& a, const Tracked<T>& b) {
  if (b.is_fixed()) return Scaled(a, b.value);
  return a.is_fixed() ? Scaled(b, a.value) : Tracked<T>(a.value * b.value);
}

// `Through` is int or unsigned, and says how to extend.
template <typename Through>
WEFT_INLINE Word Widen(unsigned a) {
  return Word(Through(a));
}
template <typename Through>
WEFT_INLINE Tracked<Word> Widen(const Tracked<unsigned>& a) {
  return {Word(Through(a.value)), a};
}
WEFT_INLINE unsigned Narrow(Word a) { return unsigned(a); }
WEFT_INLINE Tracked<unsigned> Narrow(const Tracked<Word>& a) { return {unsigned(a.value), a}; }

template <typename T>
WEFT_INLINE T PowerOfTwo(unsigned places) {
  return places < 8 * sizeof(T) ? T{1} << places : 0;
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
// Away from the edges, an index that wraps around is known to take one of the first two ways.
template <typename T, typename U>
WEFT_INLINE Tracked<U> Remainder(const Tracked<U>& a, const Tracked<U>& b) {
  if (T(b.value) > 0 && a.value < b.value) return a;
  if (T(b.value) > 0 && T(a.value) > 0 && a.value - b.value < b.value) return a - b;
  return U(Remainder<T>(T(a.value), T(b.value)));
}

// What a thread knows of its launch.
template <typename Register>
struct Place {
  Register thread[3];
  Register block[3];
  unsigned block_extent[3];
  unsigned grid_extent[3];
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
