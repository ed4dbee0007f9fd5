// The CPU's implementation of each library routine.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "core/graph/call.h"

namespace weft::cpu {

struct Call {
  const CallSpec& spec;
  const std::vector<void*>& operands;
  double alpha = 1;
  double beta = 0;

  template <typename T>
  T* operand(int index) const {
    return static_cast<T*>(operands[index]);
  }
};

// With a factor of 0 the old values are ignored, NaNs too.
template <typename T>
void Scale(T* values, int64_t count, T factor) {
  for (int64_t i = 0; i < count; ++i) values[i] = factor == 0 ? 0 : factor * values[i];
}

absl::Status RunDense(const Call& call);  // gemm, gemv, syrk, trsm and potrf.
absl::Status RunSpmv(const Call& call);
void RunFft(const Call& call);
void RunSort(const Call& call);
void RunScan(const Call& call);

}  // namespace weft::cpu
