// Indices are 64-bit, and CUDA finds max(i - 1, 0) ambiguous.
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
