// gemm, gemv, syrk and trsm, by OpenBLAS.

#include <cblas.h>
#include <tbb/parallel_for.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/calls/nest.h"
#include "server/worker/backend/cpu/calls/routines.h"

namespace weft::cpu {
namespace {

// A product's result is cut into panels of this many rows and columns, whatever the machine.
constexpr int64_t kPanel = 512;

CBLAS_TRANSPOSE Transpose(bool transposed) { return transposed ? CblasTrans : CblasNoTrans; }
CBLAS_UPLO Triangle(const CallSpec& spec) { return spec.upper ? CblasUpper : CblasLower; }

template <typename T>
struct Matrix {
  T* first;
  int64_t row_stride;

  T* At(int64_t row, int64_t column, bool transposed = false) const {
    return first + (transposed ? column * row_stride + row : row * row_stride + column);
  }
};

template <typename T>
void Multiply(const Call& call, Matrix<T> a, Matrix<T> b, const T* bias, Matrix<T> c) {
  const CallSpec& spec = call.spec;
  const T factors[] = {FactorAs<T>(call.alpha()), FactorAs<T>(call.beta())};
  const auto factor = [&](int number) {
    if constexpr (kIsComplex<T>) {
      return &factors[number];
    } else {
      return factors[number];
    }
  };
  const int64_t across = (spec.n + kPanel - 1) / kPanel;
  const int64_t down = (spec.m + kPanel - 1) / kPanel;
  tbb::parallel_for(int64_t{0}, down * across, [&](int64_t panel) {
    const int64_t row = panel / across * kPanel;
    const int64_t column = panel % across * kPanel;
    const int64_t rows = std::min(kPanel, spec.m - row);
    const int64_t columns = std::min(kPanel, spec.n - column);
    if (spec.k > 0) {
      Pick<T>(cblas_sgemm, cblas_dgemm, cblas_cgemm, cblas_zgemm)(
          CblasRowMajor, Transpose(spec.trans_a), Transpose(spec.trans_b), rows, columns, spec.k,
          factor(0), a.At(row, 0, spec.trans_a), a.row_stride, b.At(0, column, spec.trans_b),
          b.row_stride, factor(1), c.At(row, column), c.row_stride);
    }
    for (int64_t i = row; i < row + rows; ++i) {
      if (spec.k == 0) Scale(c.At(i, column), columns, factors[1]);
      for (int64_t j = column; bias != nullptr && j < column + columns; ++j) *c.At(i, j) += bias[j];
    }
  });
}

// Computes in f32 and rounds once, as a GPU does.
template <typename Half>
void Multiply(const Call& call, Matrix<Half> a, Matrix<Half> b, const Half* bias, Matrix<Half> c)
  requires(sizeof(Half) == 2)
{
  const auto widen = [&](Matrix<Half> from, int operand, std::vector<float>& to) {
    const auto [rows, columns] =
        std::pair(call.array(operand).shape.end()[-2], call.array(operand).shape.back());
    for (int64_t row = 0; row < rows; ++row)
      to.insert(to.end(), from.At(row, 0), from.At(row, columns));
    return Matrix<float>{to.data(), std::max<int64_t>(columns, 1)};
  };
  std::vector<float> wide[3];
  const std::vector<float> wide_bias(bias, bias + (bias == nullptr ? 0 : call.spec.n));
  const Matrix<float> result = widen(c, call.last(), wide[2]);
  Multiply(call, widen(a, 0, wide[0]), widen(b, 1, wide[1]),
           bias == nullptr ? nullptr : wide_bias.data(), result);
  for (int64_t row = 0; row < call.spec.m; ++row)
    std::transform(result.At(row, 0), result.At(row + 1, 0), c.At(row, 0),
                   [](float v) { return static_cast<Half>(v); });
}

template <typename T>
absl::Status Gemm(const Call& call) {
  const Nest stack = StacksOf(call.array(0), call.array(1), call.array(call.last()));
  tbb::parallel_for(int64_t{0}, stack.Count(), [&](int64_t number) {
    const auto offsets = stack.OffsetsAt(number);
    const auto matrix = [&](int operand, int64_t offset) {
      return Matrix<T>{call.operand<T>(operand) + offset, RowStride(call.array(operand))};
    };
    const T* bias = call.last() == 3 ? call.operand<T>(2) : nullptr;
    Multiply(call, matrix(0, offsets[0]), matrix(1, offsets[1]), bias,
             matrix(call.last(), offsets[2]));
  });
  return absl::OkStatus();
}

template <typename T>
void Gemv(const Call& call) {
  const CallSpec& spec = call.spec;
  // BLAS leaves y alone when the matrix is empty.
  Scale<T>(call.operand<T>(2), ExtentOfY(spec), call.beta().real());
  Pick<T>(cblas_sgemv, cblas_dgemv)(CblasRowMajor, Transpose(spec.trans_a), spec.m, spec.n,
                                    call.alpha().real(), call.operand<T>(0),
                                    RowStride(call.array(0)), call.operand<T>(1), 1, 1,
                                    call.operand<T>(2), 1);
}

template <typename T>
void Syrk(const Call& call) {
  const CallSpec& spec = call.spec;
  Pick<T>(cblas_ssyrk, cblas_dsyrk)(CblasRowMajor, Triangle(spec), Transpose(spec.trans_a), spec.n,
                                    spec.k, call.alpha().real(), call.operand<T>(0),
                                    RowStride(call.array(0)), call.beta().real(),
                                    call.operand<T>(1), RowStride(call.array(1)));
}

template <typename T>
void Trsm(const Call& call) {
  const CallSpec& spec = call.spec;
  Pick<T>(cblas_strsm, cblas_dtrsm)(
      CblasRowMajor, spec.right ? CblasRight : CblasLeft, Triangle(spec), Transpose(spec.trans_a),
      spec.unit ? CblasUnit : CblasNonUnit, spec.m, spec.n, call.alpha().real(), call.operand<T>(0),
      RowStride(call.array(0)), call.operand<T>(1), RowStride(call.array(1)));
}

absl::Status CheckExtents(const Call& call) {
  constexpr int64_t kMaxExtent = std::numeric_limits<blasint>::max();
  int64_t most = std::max({call.spec.m, call.spec.n, call.spec.k});
  for (const CallOperand& operand : call.step.operands) {
    if (operand.shape.size() > 1) most = std::max(most, RowStride(operand));
  }
  if (most <= kMaxExtent) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(call.spec.name, " on the CPU takes extents of up to ",
                                            kMaxExtent, "\n  tile the data"));
}

template <void kForFloat(const Call&), void kForDouble(const Call&)>
absl::Status RunReal(const Call& call) {
  WEFT_RETURN_IF_ERROR(CheckExtents(call));
  call.spec.dtype == DType::kF32 ? kForFloat(call) : kForDouble(call);
  return absl::OkStatus();
}

const Routine kGemm("gemm", [](const Call& call) {
  WEFT_RETURN_IF_ERROR(CheckExtents(call));
  if (call.spec.dtype == DType::kF16) return Gemm<_Float16>(call);
  if (call.spec.dtype == DType::kBf16) return Gemm<__bf16>(call);
  return WithFloatType(call.spec.dtype, [&]<typename T>(T) { return Gemm<T>(call); });
});
const Routine kGemv("gemv", RunReal<Gemv<float>, Gemv<double>>);
const Routine kSyrk("syrk", RunReal<Syrk<float>, Syrk<double>>);
const Routine kTrsm("trsm", RunReal<Trsm<float>, Trsm<double>>);

}  // namespace
}  // namespace weft::cpu
