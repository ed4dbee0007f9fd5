// CUDA finds arithmetic between a 16-bit float and any other number ambiguous. Here the 16-bit one
// becomes a float.
#pragma once

#include "server/compiler/prelude/traits.h"

#define WEFT_MIXED(name, expression)                                                \
  template <typename A, typename B,                                                 \
            weft::If<(weft::kHalf<A> && (weft::kArithmetic<B> || weft::kHalf<B>) && \
                      !weft::kSame<A, B>) ||                                        \
                     (weft::kArithmetic<A> && weft::kHalf<B>)> = 0>                 \
  __device__ __forceinline__ auto name(A first, B second) {                         \
    using Real = decltype(weft::Widen(first) + weft::Widen(second));                \
    const Real a = weft::Widen(first), b = weft::Widen(second);                     \
    return expression;                                                              \
  }
#define WEFT_MIXED_ASSIGNMENT(assign, op)                           \
  template <typename A, typename B,                                 \
            weft::If<(weft::kHalf<A> && weft::kArithmetic<B>) ||    \
                     (weft::kArithmetic<A> && weft::kHalf<B>)> = 0> \
  __device__ __forceinline__ A& operator assign(A& a, B b) {        \
    return a = A(a op b);                                           \
  }
#define WEFT_AS_FLOAT(name)                           \
  template <typename T, weft::If<weft::kHalf<T>> = 0> \
  __device__ __forceinline__ auto name(T value) {     \
    return name(float(value));                        \
  }
#define WEFT_BOTH_AS_FLOATS(name)                     \
  WEFT_MIXED(name, name(a, b))                        \
  template <typename T, weft::If<weft::kHalf<T>> = 0> \
  __device__ __forceinline__ float name(T a, T b) {   \
    return name(float(a), float(b));                  \
  }

namespace weft {

template <typename T>
__device__ __forceinline__ auto Widen(T value) {
  if constexpr (kHalf<T>) {
    return float(value);
  } else {
    return value;
  }
}

}  // namespace weft

// clang-format off
WEFT_MIXED(operator+, a + b) WEFT_MIXED(operator-, a - b) WEFT_MIXED(operator*, a * b)
WEFT_MIXED(operator/, a / b) WEFT_MIXED(operator<, a < b) WEFT_MIXED(operator>, a > b)
WEFT_MIXED(operator<=, a <= b) WEFT_MIXED(operator>=, a >= b) WEFT_MIXED(operator==, a == b)
WEFT_MIXED(operator!=, a != b)
WEFT_MIXED_ASSIGNMENT(+=, +) WEFT_MIXED_ASSIGNMENT(-=, -) WEFT_MIXED_ASSIGNMENT(*=, *)
WEFT_MIXED_ASSIGNMENT(/=, /)
WEFT_AS_FLOAT(fabs) WEFT_AS_FLOAT(sqrt) WEFT_AS_FLOAT(rsqrt) WEFT_AS_FLOAT(exp)
WEFT_AS_FLOAT(exp2) WEFT_AS_FLOAT(log) WEFT_AS_FLOAT(log2) WEFT_AS_FLOAT(sin) WEFT_AS_FLOAT(cos)
WEFT_AS_FLOAT(tanh) WEFT_AS_FLOAT(erf) WEFT_AS_FLOAT(floor) WEFT_AS_FLOAT(ceil)
WEFT_AS_FLOAT(round) WEFT_AS_FLOAT(isnan) WEFT_AS_FLOAT(isinf) WEFT_AS_FLOAT(isfinite)
WEFT_BOTH_AS_FLOATS(min) WEFT_BOTH_AS_FLOATS(max) WEFT_BOTH_AS_FLOATS(fmin)
WEFT_BOTH_AS_FLOATS(fmax) WEFT_BOTH_AS_FLOATS(pow)
// clang-format on

#undef WEFT_MIXED
#undef WEFT_MIXED_ASSIGNMENT
#undef WEFT_AS_FLOAT
#undef WEFT_BOTH_AS_FLOATS
