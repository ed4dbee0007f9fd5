// Stands in for <cuda_fp16.h> and <cuda_bf16.h>.
#pragma once

#include "server/compiler/prelude/cpu/intrinsics.h"

namespace weft::cpu {

// Rounds to the nearest, and a tie to the even, of a 16-bit float with so many fraction bits.
template <int kFraction>
unsigned short Narrow(double value) {
  constexpr int kBias = (1 << (14 - kFraction)) - 1;
  constexpr Word kInfinity = 0x7FFF >> kFraction << kFraction;
  if (value != value) return 0x7FFF;
  const Word bits = BitCast<Word>(value);
  const unsigned sign = bits >> 63 << 15;
  const int exponent = int(bits >> 52 & 0x7FF) - 1023 + kBias;
  const int dropped = 52 - kFraction + max(1 - exponent, 0);
  if (dropped > 53) return sign;
  const Word digits = (bits & ((Word{1} << 52) - 1)) | Word{1} << 52;
  const Word rounded =
      (digits + (Word{1} << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
  return sign | min((Word(max(exponent - 1, 0)) << kFraction) + rounded, kInfinity);
}

inline float WidenHalf(unsigned bits) {
  const unsigned sign = bits >> 15 << 31, rest = (bits & 0x7FFF) << 13;
  if (rest >= 0x7C00U << 13) return BitCast<float>(sign | 0x7F800000 | rest);
  return BitCast<float>(sign | rest) * 0x1p112F;
}

}  // namespace weft::cpu

#define WEFT_HALF_TYPE(Half, fraction_bits, as_float)                           \
  struct Half {                                                                 \
    Half() = default;                                                           \
    template <typename T, weft::If<weft::kArithmetic<T> || weft::kHalf<T>> = 0> \
    Half(T value) : bits(weft::cpu::Narrow<fraction_bits>(double(value))) {}    \
    operator float() const { return as_float; }                                 \
    unsigned short bits;                                                        \
  };
WEFT_HALF_TYPE(__half, 10, weft::cpu::WidenHalf(bits))
WEFT_HALF_TYPE(__nv_bfloat16, 7, weft::BitCast<float>(unsigned{bits} << 16))
#undef WEFT_HALF_TYPE

struct alignas(4) __half2 {
  __half x, y;
};
struct alignas(4) __nv_bfloat162 {
  __nv_bfloat16 x, y;
};

using half = __half;
using half2 = __half2;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#define WEFT_FOR_HALVES template <typename T, weft::If<weft::kHalf<T>> = 0>
#define WEFT_FOR_PAIRS template <typename T, weft::If<weft::kOneOf<T, half2, nv_bfloat162>> = 0>
#define WEFT_ARITHMETIC(name, op)                                             \
  WEFT_FOR_HALVES T operator op(T a, T b) { return float(a) op float(b); }    \
  WEFT_FOR_PAIRS T operator op(T a, T b) { return {a.x op b.x, a.y op b.y}; } \
  WEFT_FOR_HALVES T& operator op## = (T & a, T b) { return a = a op b; }      \
  WEFT_FOR_PAIRS T& operator op## = (T & a, T b) { return a = a op b; }       \
  WEFT_FOR_HALVES T name(T a, T b) { return a op b; }                         \
  WEFT_FOR_PAIRS T name##2(T a, T b) { return a op b; }
#define WEFT_COMPARISON(name, op) \
  WEFT_FOR_HALVES bool name(T a, T b) { return float(a) op float(b); }
#define WEFT_FUNCTION(name)                             \
  WEFT_FOR_HALVES T h##name(T a) { return name##f(a); } \
  WEFT_FOR_PAIRS T h2##name(T a) { return {name##f(a.x), name##f(a.y)}; }

// clang-format off
WEFT_ARITHMETIC(__hadd, +) WEFT_ARITHMETIC(__hsub, -) WEFT_ARITHMETIC(__hmul, *)
WEFT_ARITHMETIC(__hdiv, /)
WEFT_COMPARISON(__heq, ==) WEFT_COMPARISON(__hlt, <) WEFT_COMPARISON(__hle, <=)
WEFT_COMPARISON(__hgt, >) WEFT_COMPARISON(__hge, >=) WEFT_COMPARISON(__hneu, !=)
WEFT_FUNCTION(sqrt) WEFT_FUNCTION(rsqrt) WEFT_FUNCTION(exp) WEFT_FUNCTION(exp2) WEFT_FUNCTION(log)
WEFT_FUNCTION(log2) WEFT_FUNCTION(sin) WEFT_FUNCTION(cos) WEFT_FUNCTION(tanh) WEFT_FUNCTION(floor)
WEFT_FUNCTION(ceil) WEFT_FUNCTION(trunc) WEFT_FUNCTION(rint)

WEFT_FOR_HALVES T operator-(T a) { return -float(a); }
WEFT_FOR_HALVES T __hneg(T a) { return -a; }
WEFT_FOR_HALVES T __habs(T a) { return fabsf(a); }
WEFT_FOR_HALVES T hrcp(T a) { return 1 / float(a); }
WEFT_FOR_HALVES T __hmin(T a, T b) { return fminf(a, b); }
WEFT_FOR_HALVES T __hmax(T a, T b) { return fmaxf(a, b); }
WEFT_FOR_HALVES T __hfma(T a, T b, T c) { return fma(double(a), double(b), double(c)); }
WEFT_FOR_HALVES bool __hne(T a, T b) { return __hlt(a, b) || __hgt(a, b); }
WEFT_FOR_HALVES bool __hisnan(T a) { return isnan(float(a)); }
WEFT_FOR_HALVES int __hisinf(T a) { return isinf(float(a)) ? (float(a) < 0 ? -1 : 1) : 0; }
WEFT_FOR_PAIRS T __hneg2(T a) { return {-a.x, -a.y}; }
WEFT_FOR_PAIRS T __hmin2(T a, T b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; }
WEFT_FOR_PAIRS T __hmax2(T a, T b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; }
WEFT_FOR_PAIRS T __hfma2(T a, T b, T c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }
WEFT_FOR_PAIRS float __low2float(T a) { return a.x; }
WEFT_FOR_PAIRS float __high2float(T a) { return a.y; }
// clang-format on

#define WEFT_CONVERSIONS(name, Half, Pair)                                            \
  inline Half __float2##name(float x) { return x; }                                   \
  inline Half __float2##name##_rn(float x) { return x; }                              \
  inline Half __double2##name(double x) { return x; }                                 \
  inline Half __int2##name##_rn(int x) { return x; }                                  \
  inline Half __uint2##name##_rn(unsigned x) { return x; }                            \
  inline float __##name##2float(Half x) { return x; }                                 \
  inline int __##name##2int_rn(Half x) { return __float2int_rn(x); }                  \
  inline int __##name##2int_rz(Half x) { return __float2int_rz(x); }                  \
  inline short __##name##_as_short(Half x) { return x.bits; }                         \
  inline unsigned short __##name##_as_ushort(Half x) { return x.bits; }               \
  inline Half __short_as_##name(short x) { return weft::BitCast<Half>(x); }           \
  inline Half __ushort_as_##name(unsigned short x) { return weft::BitCast<Half>(x); } \
  inline Pair make_##name##2(Half x, Half y) { return {x, y}; }                       \
  inline Pair __halves2##name##2(Half x, Half y) { return {x, y}; }                   \
  inline Pair __##name##2##name##2(Half x) { return {x, x}; }                         \
  inline Pair __float2##name##2_rn(float x) { return {x, x}; }                        \
  inline Pair __floats2##name##2_rn(float x, float y) { return {x, y}; }              \
  inline Pair __float22##name##2_rn(float2 a) { return {a.x, a.y}; }                  \
  inline float2 __##name##22float2(Pair a) { return {a.x, a.y}; }                     \
  inline Half __low2##name(Pair a) { return a.x; }                                    \
  inline Half __high2##name(Pair a) { return a.y; }
WEFT_CONVERSIONS(half, half, half2)
WEFT_CONVERSIONS(bfloat16, nv_bfloat16, nv_bfloat162)

#undef WEFT_FOR_HALVES
#undef WEFT_FOR_PAIRS
#undef WEFT_ARITHMETIC
#undef WEFT_COMPARISON
#undef WEFT_FUNCTION
#undef WEFT_CONVERSIONS
