// PTX's logic, shifts and bit fields, with one function for each instruction.
#pragma once

#include "server/compiler/prelude/translated/arithmetic.h"

namespace weft::cpu {

WEFT_INSTRUCTION T And(T a, T b) { return a & b; }
WEFT_INSTRUCTION T Or(T a, T b) { return a | b; }
WEFT_INSTRUCTION T Xor(T a, T b) { return a ^ b; }
WEFT_INSTRUCTION T Cnot(T a) { return !a; }
WEFT_INSTRUCTION T Not(T a) {
  if constexpr (kSame<T, bool>) {
    return !a;
  } else {
    return ~a;
  }
}
WEFT_INSTRUCTION T Selp(T a, T b, bool first) { return first ? a : b; }
template <Flags kFlags, typename T, typename Test>
WEFT_INLINE T Slct(T a, T b, Test test) {
  return Value<kFlags>(test) >= 0 ? a : b;
}

// Bit 4a + 2b + c of the table is the result for the bits a, b and c.
WEFT_INSTRUCTION T Lop3(T a, T b, T c, U32 table) {
  T result = 0;
  for (unsigned row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

// A shift by more than the width counts as one by the width.
WEFT_INSTRUCTION T Shl(T a, U32 by) { return by < kWidth<T> ? T(Wrapping<T>(a) << by) : T(0); }
WEFT_INSTRUCTION T Shr(T a, U32 by) {
  return by < kWidth<T> ? T(a >> by) : kIsSigned<T> ? T(a >> (kWidth<T> - 1)) : T(0);
}

template <Flags kFlags>
WEFT_INLINE U32 BitCount(U32 count) {
  return (kFlags & kClamp) != 0 ? Min<0>(count, 32U) : count % 32;
}

WEFT_INSTRUCTION T Shf(T low, T high, U32 by) {
  const U64 both = U64{high} << 32 | low;
  return (kFlags & kL) != 0 ? both << BitCount<kFlags>(by) >> 32 : both >> BitCount<kFlags>(by);
}

// Has the bits from `first`, as many of `count` as fit.
template <typename T>
WEFT_INLINE T Field(U32 first, U32 count) {
  return Shl<0>(T(~Shl<0>(T(-1), count)), first);
}

WEFT_INSTRUCTION T Bmsk(T first, T count) {
  return Field<T>(BitCount<kFlags>(first), BitCount<kFlags>(count));
}

// Keeps the low `count` bits, and extends them as T's sign says.
template <typename T>
WEFT_INLINE T Extend(T a, U32 count) {
  return count >= kWidth<T> ? a : Shr<0>(Shl<0>(a, kWidth<T> - count), kWidth<T> - count);
}

WEFT_INSTRUCTION T Szext(T a, U32 count) { return Extend(a, BitCount<kFlags>(count)); }
WEFT_INSTRUCTION T Bfe(T a, U32 first, U32 count) {
  return Extend(Shr<0>(a, first & 0xFF), count & 0xFF);
}
WEFT_INSTRUCTION T Bfi(T field, T into, U32 first, U32 count) {
  const T mask = Field<T>(first & 0xFF, count & 0xFF);
  return (into & ~mask) | (Shl<0>(field, first & 0xFF) & mask);
}

WEFT_INSTRUCTION U32 Popc(T a) { return __builtin_popcountll(a); }
WEFT_INSTRUCTION U32 Clz(T a) { return a == 0 ? kWidth<T> : __builtin_clzll(a) - (64 - kWidth<T>); }

// Finds the highest bit that is no copy of the sign.
WEFT_INSTRUCTION U32 Bfind(T a) {
  const Bits<T> bits = kIsSigned<T> && a < 0 ? ~a : a;
  if (bits == 0) return ~0U;
  return (kFlags & kShiftamt) != 0 ? Clz<0>(bits) : kWidth<T> - 1 - Clz<0>(bits);
}

// Finds the nth set bit from `base` upwards, or downwards if n is negative.
WEFT_INSTRUCTION U32 Fns(T mask, U32 base, S32 n) {
  if (n == 0) return base < 32 && (mask >> base & 1) != 0 ? base : ~0U;
  for (U32 at = base, left = Abs<0>(n); at < 32; at += n > 0 ? 1 : -1) {
    if ((mask >> at & 1) != 0 && --left == 0) return at;
  }
  return ~0U;
}

WEFT_INSTRUCTION T Brev(T a) {
  U64 x = a;
  x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
  x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
  x = (x & 0x0F0F0F0F0F0F0F0F) << 4 | (x >> 4 & 0x0F0F0F0F0F0F0F0F);
  return __builtin_bswap64(x) >> (64 - kWidth<T>);
}

// Each digit of the selector picks a byte. If its top bit is set, it picks that byte's sign.
WEFT_INSTRUCTION T Prmt(T low, T high, T selector) {
  T result = 0;
  for (unsigned at = 0; at < 4; ++at) {
    const unsigned digit = selector >> 4 * at;
    const auto byte = S8((U64{high} << 32 | low) >> 8 * (digit & 7));
    result |= T{U8(digit & 8 ? byte >> 7 : byte)} << 8 * at;
  }
  return result;
}

}  // namespace weft::cpu
