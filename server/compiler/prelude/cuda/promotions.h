// <cmath> takes integers and mixed arguments as doubles, as in sin(i) or pow(x, 2.0). NVRTC alone
// finds such calls ambiguous.
#pragma once

#include "server/compiler/prelude/traits.h"

#define WEFT_UNARY(name)                                 \
  template <typename T, weft::If<weft::kInteger<T>> = 0> \
  __device__ __forceinline__ auto name(T x) {            \
    return name(double(x));                              \
  }
#define WEFT_BINARY(name)                                            \
  template <typename A, typename B,                                  \
            weft::If<weft::kArithmetic<A> && weft::kArithmetic<B> && \
                     (!weft::kSame<A, B> || weft::kInteger<A>)> = 0> \
  __device__ __forceinline__ double name(A x, B y) {                 \
    return name(double(x), double(y));                               \
  }

// clang-format off
WEFT_UNARY(acos) WEFT_UNARY(acosh) WEFT_UNARY(asin) WEFT_UNARY(asinh) WEFT_UNARY(atan)
WEFT_UNARY(atanh) WEFT_UNARY(cbrt) WEFT_UNARY(ceil) WEFT_UNARY(cos) WEFT_UNARY(cosh)
WEFT_UNARY(cospi) WEFT_UNARY(erf) WEFT_UNARY(erfc) WEFT_UNARY(exp) WEFT_UNARY(exp10)
WEFT_UNARY(exp2) WEFT_UNARY(expm1) WEFT_UNARY(fabs) WEFT_UNARY(floor) WEFT_UNARY(isfinite)
WEFT_UNARY(isinf) WEFT_UNARY(isnan) WEFT_UNARY(lgamma) WEFT_UNARY(log) WEFT_UNARY(log10)
WEFT_UNARY(log1p) WEFT_UNARY(log2) WEFT_UNARY(rint) WEFT_UNARY(round) WEFT_UNARY(rsqrt)
WEFT_UNARY(sin) WEFT_UNARY(sinh) WEFT_UNARY(sinpi) WEFT_UNARY(sqrt) WEFT_UNARY(tan)
WEFT_UNARY(tanh) WEFT_UNARY(tgamma) WEFT_UNARY(trunc)
WEFT_BINARY(atan2) WEFT_BINARY(copysign) WEFT_BINARY(fdim) WEFT_BINARY(fmax) WEFT_BINARY(fmin)
WEFT_BINARY(fmod) WEFT_BINARY(hypot) WEFT_BINARY(pow) WEFT_BINARY(remainder)
// clang-format on

#undef WEFT_UNARY
#undef WEFT_BINARY

                                template <typename A, typename B, typename C,
                                          weft::If<weft::kArithmetic<A> && weft::kArithmetic<B> &&
                                                   weft::kArithmetic<C> &&
                                                   (!weft::kSame<A, B> || !weft::kSame<A, C> ||
                                                    weft::kInteger<A>)> = 0>
                                __device__ __forceinline__ double fma(A x, B y, C z) {
  return fma(double(x), double(y), double(z));
}
