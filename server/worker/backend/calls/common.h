// What the back ends' library calls have in common.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/graph/call.h"

namespace weft {

// BLAS wants a distance between rows of at least 1, even in an empty matrix.
constexpr int64_t RowStride(int64_t columns) { return std::max<int64_t>(columns, 1); }

// The extents of the vectors of gemv and spmv.
constexpr int64_t ExtentOfX(const CallSpec& spec) { return spec.trans_a ? spec.m : spec.n; }
constexpr int64_t ExtentOfY(const CallSpec& spec) { return spec.trans_a ? spec.n : spec.m; }

// A double holds a factor of either type exactly.
inline double FactorValue(DType dtype, const void* bytes) {
  const auto read = [bytes](auto value) {
    std::memcpy(&value, bytes, sizeof value);
    return value;
  };
  return FactorType(dtype) == DType::kF32 ? read(float{}) : read(double{});
}

inline std::string NotPositiveDefinite(int64_t order) {
  return absl::StrCat("potrf's matrix is not positive definite: the factorisation stops at row ",
                      order - 1, "\n  check the triangle that uplo names, and look for NaNs");
}

inline std::string BadRowStart(const CallSpec& spec) {
  return absl::StrCat("spmv's matrix is malformed: row_start must rise from 0 to ", spec.k,
                      ", the number of entries");
}

inline std::string BadColumn(const CallSpec& spec) {
  return absl::StrCat("spmv's matrix has a column outside [0, ", spec.n, ")\n  ",
                      spec.trans_a ? "y" : "x", " needs an element for each column");
}

}  // namespace weft
