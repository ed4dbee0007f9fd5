// Indices are 64-bit, and CUDA finds max(i - 1, 0) ambiguous, as it does abs of a 16-bit float.
#pragma once

#include "server/compiler/prelude/traits.h"

template <typename A, typename B,
          weft::If<weft::kArithmetic<A> && weft::kArithmetic<B> && !weft::kSame<A, B>> = 0>
__device__ __forceinline__ auto min(A a, B b) {
  return min(decltype(a + b)(a), decltype(a + b)(b));
}

template <typename A, typename B,
          weft::If<weft::kArithmetic<A> && weft::kArithmetic<B> && !weft::kSame<A, B>> = 0>
__device__ __forceinline__ auto max(A a, B b) {
  return max(decltype(a + b)(a), decltype(a + b)(b));
}

template <typename T, weft::If<weft::kHalf<T>> = 0, typename... Never>
__device__ __forceinline__ float abs(T value, Never...) {
  return fabsf(float(value));
}
