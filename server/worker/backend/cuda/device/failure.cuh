#pragma once

#include "abi.h"

namespace weft::cuda::device {

// Steps that race here are unordered, so either may count as the first.
inline __device__ void Report(const FailureSite& site, int value) {
  volatile U64* word = site.word;
  if (*word == 0) *word = U64{static_cast<U32>(value)} << 32 | (site.step + 1);
}

}  // namespace weft::cuda::device
