// PTX's arithmetic, with one function for each instruction. An instruction that a GPU approximates
// is computed to the nearest here.
#pragma once

#include "server/compiler/prelude/translated/numbers.h"

#define WEFT_INSTRUCTION              \
  template <Flags kFlags, typename T> \
  WEFT_INLINE

namespace weft::cpu {

// Whether the processor's own instruction rounds as the flags ask.
template <Flags kFlags, typename T>
inline constexpr bool kIsNative = (kFlags & kDirected) == 0 && !kIsHalf<T>;

// `compute` takes one or two operands, and rounding its f64 result again must be harmless.
template <Flags kFlags, typename T, typename Compute>
WEFT_INLINE T Rounded(Compute compute, T a, T b = {}) {
  const auto x = Value<kFlags>(a), y = Value<kFlags>(b);
  if constexpr (kIsNative<kFlags, T>) {
    return Finish<kFlags>(T(compute(x, y)));
  } else if constexpr (kSame<T, F64>) {
    return InDirection<kFlags>([&](F64 p, F64 q, F64) { return compute(p, q); }, x, y);
  } else {
    return Round<kFlags, T>(compute(F64(x), F64(y)));
  }
}

WEFT_INSTRUCTION T Neg(T a) {
  if constexpr (kIsHalf<T>) {
    return Finish<kFlags>(T{U16(a.bits ^ kSignBit<T>)});
  } else if constexpr (kIsFloat<T>) {
    return -Value<kFlags>(a);
  } else {
    return T(0 - Wrapping<T>(a));
  }
}

WEFT_INSTRUCTION T Abs(T a) {
  if constexpr (kIsFloat<T>) {
    return Finish<kFlags>(As<T>(Bits<T>(As<Bits<T>>(a) & ~kSignBit<T>)));
  } else {
    return a < 0 ? Neg<0>(a) : a;
  }
}

WEFT_INSTRUCTION T Add(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    return (kFlags & kSat) != 0 ? Saturate<T>(S128{a} + b) : T(Wrapping<T>(a) + Wrapping<T>(b));
  } else if constexpr (kIsNative<kFlags, T>) {
    return Finish<kFlags>(Value<kFlags>(a) + Value<kFlags>(b));
  } else if constexpr (kSame<T, F64>) {
    return InDirection<kFlags>([](F64 x, F64 y, F64) { return x + y; }, a, b);
  } else {
    return Round<kFlags, T>(OddSum<kFlags>(Value<kFlags>(a), Value<kFlags>(b)));
  }
}

WEFT_INSTRUCTION T Sub(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return Add<kFlags>(a, Neg<0>(b));
  } else {
    return (kFlags & kSat) != 0 ? Saturate<T>(S128{a} - b) : T(Wrapping<T>(a) - Wrapping<T>(b));
  }
}

WEFT_INSTRUCTION auto Mul(T a, T b) {
  if constexpr (kIsFloat<T> && kIsNative<kFlags, T>) {
    return Finish<kFlags>(Value<kFlags>(a) * Value<kFlags>(b));
  } else if constexpr (kIsFloat<T>) {
    return Rounded<kFlags>([](auto x, auto y) { return x * y; }, a, b);
  } else if constexpr ((kFlags & kWide) != 0) {
    return Wide<T>(a) * Wide<T>(b);
  } else if constexpr ((kFlags & kHi) != 0) {
    return T(Wide<T>(a) * Wide<T>(b) >> kWidth<T>);
  } else {
    return T(Wrapping<T>(a) * Wrapping<T>(b));
  }
}

WEFT_INSTRUCTION T Fma(T a, T b, T c) {
  const auto x = Value<kFlags>(a), y = Value<kFlags>(b), z = Value<kFlags>(c);
  if constexpr (kIsNative<kFlags, T>) {
    return Finish<kFlags>(T(kSame<T, F32> ? __builtin_fmaf(x, y, z) : __builtin_fma(x, y, z)));
  } else if constexpr (kSame<T, F64>) {
    return InDirection<kFlags>([](F64 p, F64 q, F64 r) { return __builtin_fma(p, q, r); }, x, y, z);
  } else {
    return Round<kFlags, T>(OddSum<kFlags>(F64{x} * y, z));
  }
}

template <Flags kFlags, typename T, typename Sum>
WEFT_INLINE Sum Mad(T a, T b, Sum c) {
  if constexpr (kIsFloat<T>) {
    return Fma<kFlags>(a, b, c);
  } else {
    return Add<kFlags>(Sum(Mul<kFlags>(a, b)), c);
  }
}

// With .cc, these set the carry.
WEFT_INSTRUCTION T Addc(T a, T b, bool carry_in, bool& carry) {
  const auto sum = Wide<Bits<T>>(Bits<T>(a)) + Bits<T>(b) + carry_in;
  if ((kFlags & kCc) != 0) carry = sum >> kWidth<T> != 0;
  return T(sum);
}

// On a GPU the carry is set when there is no borrow. CUDA's 128-bit division counts on that.
WEFT_INSTRUCTION T Subc(T a, T b, bool carry_in, bool& carry) {
  return Addc<kFlags>(a, T(~b), carry_in, carry);
}

WEFT_INSTRUCTION T Madc(T a, T b, T c, bool carry_in, bool& carry) {
  return Addc<kFlags>(Mul<kFlags>(a, b), c, carry_in, carry);
}

WEFT_INSTRUCTION T Mul24(T a, T b) {
  const auto low = [](T x) { return S64{T(U32(x) << 8) >> 8}; };
  return T(low(a) * low(b) >> ((kFlags & kHi) != 0 ? 16 : 0));
}

WEFT_INSTRUCTION T Mad24(T a, T b, T c) { return Add<kFlags>(Mul24<kFlags>(a, b), c); }

WEFT_INSTRUCTION T Sad(T a, T b, T c) { return Add<0>(a < b ? Sub<0>(b, a) : Sub<0>(a, b), c); }

// Dividing an integer by zero has no defined result, but it doesn't trap.
WEFT_INSTRUCTION T Div(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return Rounded<kFlags>([](auto x, auto y) { return x / y; }, a, b);
  } else {
    return b == 0 ? T(-1) : kIsSigned<T> && b == T(-1) ? Neg<0>(a) : T(a / b);
  }
}

WEFT_INSTRUCTION T Rem(T a, T b) {
  return b == 0 ? T(-1) : kIsSigned<T> && b == T(-1) ? T(0) : T(a % b);
}

// A NaN is passed over, unless the flags have kNaN, and -0 is less than +0.
template <Flags kFlags, bool kHigher, typename T>
WEFT_INLINE T Extreme(T a, T b) {
  if constexpr (kIsFloat<T>) {
    const auto x = Value<kFlags>(a), y = Value<kFlags>(b);
    if ((kFlags & kNaN) != 0 && __builtin_isunordered(x, y)) return As<T>(Bits<T>(~kSignBit<T>));
    const Bits<T> p = As<Bits<T>>(a), q = As<Bits<T>>(b);
    const T other = __builtin_isnan(x) || (kHigher ? x < y : y < x) ? b : a;
    return Finish<kFlags>(x == y ? As<T>(Bits<T>(kHigher ? p & q : p | q)) : other);
  } else {
    const T result = (kHigher ? a < b : b < a) ? b : a;
    return (kFlags & kRelu) != 0 && result < 0 ? 0 : result;
  }
}
WEFT_INSTRUCTION T Min(T a, T b) { return Extreme<kFlags, false>(a, b); }
WEFT_INSTRUCTION T Max(T a, T b) { return Extreme<kFlags, true>(a, b); }

WEFT_INSTRUCTION T Copysign(T sign, T size) {
  return As<T>((As<Bits<T>>(sign) & kSignBit<T>) | (As<Bits<T>>(size) & ~kSignBit<T>));
}

// Every expf ends in this. Unlike a call of the C library's, it can be vectorised.
WEFT_INLINE F32 PowerOfTwo(F32 x) {
  const F32 bounded = x > 130 ? 130 : x > -152 ? x : -152;
  const F32 whole = __builtin_nearbyintf(bounded), y = (bounded - whole) * 0.69314718F;
  const F32 tail = 1 / 24.0F + y * (1 / 120.0F + y * (1 / 720.0F + y * (1 / 5040.0F)));
  const F32 power = 1 + (y + y * y * (0.5F + y * (1 / 6.0F + y * tail)));
  // One factor alone couldn't reach the subnormal numbers, or the largest.
  const S32 half = S32(whole) / 2, rest = S32(whole) - half;
  return __builtin_isnan(x) ? x : power * As<F32>((half + 127) << 23) * As<F32>((rest + 127) << 23);
}

#define WEFT_FUNCTION(Name, result)                                 \
  WEFT_INSTRUCTION T Name(T a) {                                    \
    return Rounded<kFlags>([](auto x, auto) { return result; }, a); \
  }
#define WEFT_OF_X(name) (sizeof x == 4 ? __builtin_##name##f(x) : __builtin_##name(x))
WEFT_FUNCTION(Rcp, 1 / x)
WEFT_FUNCTION(Sqrt, WEFT_OF_X(sqrt))
WEFT_FUNCTION(Rsqrt, 1 / __builtin_sqrt(x))
WEFT_FUNCTION(Sin, WEFT_OF_X(sin))
WEFT_FUNCTION(Cos, WEFT_OF_X(cos))
WEFT_FUNCTION(Lg2, WEFT_OF_X(log2))
WEFT_FUNCTION(Ex2, PowerOfTwo(x))
WEFT_FUNCTION(Tanh, WEFT_OF_X(tanh))
#undef WEFT_OF_X
#undef WEFT_FUNCTION

// Element `at` of a word that is packed with elements of `bits` bits each.
template <typename T>
WEFT_INLINE S32 Packed(T word, unsigned bits, unsigned at) {
  return T(U32(word) << (32 - bits * (at + 1))) >> (32 - bits);
}

template <Flags kFlags, typename A, typename B>
WEFT_INLINE U32 Dp4a(A a, B b, U32 sum) {
  for (unsigned at = 0; at < 4; ++at) sum += Packed(a, 8, at) * Packed(b, 8, at);
  return sum;
}

template <Flags kFlags, typename A, typename B>
WEFT_INLINE U32 Dp2a(A a, B b, U32 sum) {
  const unsigned first = (kFlags & kHi) != 0 ? 2 : 0;
  for (unsigned at = 0; at < 2; ++at) sum += Packed(a, 16, at) * Packed(b, 8, first + at);
  return sum;
}

template <Flags kFlags, typename A, typename B>
WEFT_INLINE U32 Vabsdiff4(A a, B b, U32 c) {
  U32 result = (kFlags & kAdd) != 0 ? c : 0;
  for (unsigned at = 0; at < 4; ++at) {
    const U32 difference = Abs<0>(Packed(a, 8, at) - Packed(b, 8, at));
    result += (kFlags & kAdd) != 0 ? difference : (difference & 0xFF) << 8 * at;
  }
  return result;
}

}  // namespace weft::cpu
