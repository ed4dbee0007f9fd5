// The functions of <complex>, from libcu++. Those that real numbers have too can't simply be named
// here, since libcu++'s real overloads would clash with CUDA's own.
#pragma once

#include <cuda/std/complex>

namespace std {

using ::cuda::std::arg, ::cuda::std::conj, ::cuda::std::imag, ::cuda::std::norm, ::cuda::std::polar;
using ::cuda::std::real;

#define WEFT_FORWARD(name)                                                      \
  template <typename T, typename... More>                                       \
  __device__ auto name(const ::cuda::std::complex<T>& z, const More&... more) { \
    return ::cuda::std::name(z, more...);                                       \
  }
// clang-format off
WEFT_FORWARD(abs) WEFT_FORWARD(sqrt) WEFT_FORWARD(exp) WEFT_FORWARD(log) WEFT_FORWARD(pow)
WEFT_FORWARD(sin) WEFT_FORWARD(cos) WEFT_FORWARD(tan) WEFT_FORWARD(sinh) WEFT_FORWARD(cosh)
WEFT_FORWARD(tanh)
// clang-format on
#undef WEFT_FORWARD

}  // namespace std
