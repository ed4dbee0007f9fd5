#include <algorithm>
#include <cstdint>

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cpu/calls/routines.h"

namespace weft::cpu {
namespace {

template <typename T, typename Index>
absl::Status Spmv(const Call& call) {
  const CallSpec& spec = call.spec;
  const Index* row_start = call.operand<Index>(0);
  const Index* column = call.operand<Index>(1);
  const T* value = call.operand<T>(2);
  const T* x = call.operand<T>(3);
  T* y = call.operand<T>(4);
  const T alpha = call.alpha().real();

  if (row_start[0] != 0 || row_start[spec.m] != spec.k ||
      !std::is_sorted(row_start, row_start + spec.m + 1)) {
    return absl::FailedPreconditionError(BadRowStart(spec));
  }
  Scale<T>(y, ExtentOfY(spec), call.beta().real());
  for (int64_t row = 0; row < spec.m; ++row) {
    T sum = 0;
    for (int64_t entry = row_start[row]; entry < row_start[row + 1]; ++entry) {
      const int64_t at = column[entry];
      if (at < 0 || at >= spec.n) return absl::FailedPreconditionError(BadColumn(spec));
      if (spec.trans_a) {
        y[at] += alpha * value[entry] * x[row];
      } else {
        sum += value[entry] * x[at];
      }
    }
    if (!spec.trans_a) y[row] += alpha * sum;
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status Spmv(const Call& call) {
  return call.spec.index_dtype == DType::kI32 ? Spmv<T, int32_t>(call) : Spmv<T, int64_t>(call);
}

const Routine kSpmv("spmv", [](const Call& call) {
  return call.spec.dtype == DType::kF32 ? Spmv<float>(call) : Spmv<double>(call);
});

}  // namespace
}  // namespace weft::cpu
