// What the back ends' library calls have in common.
#pragma once

#include <algorithm>
#include <cfloat>
#include <complex>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/plan/plan.h"

namespace weft {

// The distance between the rows of an operand's matrices. BLAS wants it to be at least 1, and at
// least a row's length, even where there is no second row.
inline int64_t RowStride(const CallOperand& matrix) {
  return std::max<int64_t>({matrix.strides.end()[-2], matrix.shape.back(), 1});
}

// Whether a call, with its late values, has anything to write.
inline bool HasResult(const CallStep& call) {
  return std::ranges::any_of(call.operands, [](const CallOperand& operand) {
    return operand.written && ElementCount(operand.shape) > 0;
  });
}

// The number of matrices in a dense stack.
inline int64_t StackSize(const CallOperand& matrices) {
  return ElementCount({matrices.shape.begin(), matrices.shape.end() - 2});
}

// The extents of the vectors of gemv and spmv.
constexpr int64_t ExtentOfX(const CallSpec& spec) { return spec.trans_a ? spec.m : spec.n; }
constexpr int64_t ExtentOfY(const CallSpec& spec) { return spec.trans_a ? spec.n : spec.m; }

// This holds a factor of any type exactly.
inline std::complex<double> FactorValue(DType dtype, const void* bytes) {
  const auto read = [bytes](auto value) {
    std::memcpy(static_cast<void*>(&value), bytes, sizeof value);
    return std::complex<double>(value);
  };
  if (IsComplex(dtype))
    return dtype == DType::kC64 ? read(std::complex<float>()) : read(std::complex<double>());
  return FactorType(dtype) == DType::kF32 ? read(float{}) : read(double{});
}

// lstsq takes a singular value for 0 if it is below this share of the largest, as NumPy does.
inline double RankCutoff(const CallSpec& spec) {
  return (RealPart(spec.dtype) == DType::kF32 ? FLT_EPSILON : DBL_EPSILON) *
         std::max(spec.m, spec.n);
}

inline std::string Singular() { return "solve's matrix is singular\n  use lstsq if it may be"; }

inline std::string NoConvergence(const CallSpec& spec) {
  return absl::StrCat(spec.name, " did not converge\n  look for NaNs and infinities in its matrix");
}

inline std::string OutputIsFull(const CallSpec& spec) {
  return absl::StrCat("select keeps more than y has room for, which is ", spec.m,
                      "\n  make y larger, or keep fewer");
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
