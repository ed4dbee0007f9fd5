// Dense linear algebra, by OpenBLAS.

#include <cblas.h>
#include <tbb/parallel_for.h>

#include <algorithm>
#include <complex>
#include <limits>
#include <mutex>
#include <type_traits>
#include <vector>

#define LAPACK_COMPLEX_CPP
#include <lapacke.h>

#include "absl/strings/str_cat.h"
#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cpu/calls/routines.h"

namespace weft::cpu {
namespace {

// A product's result is cut into panels of this many rows and columns, whatever the machine.
constexpr int64_t kPanel = 512;

template <typename T>
auto Pick(auto for_float, auto for_double) {
  if constexpr (std::is_same_v<T, float>) {
    return for_float;
  } else {
    return for_double;
  }
}

CBLAS_TRANSPOSE Transpose(bool transposed) { return transposed ? CblasTrans : CblasNoTrans; }
CBLAS_UPLO Triangle(const CallSpec& spec) { return spec.upper ? CblasUpper : CblasLower; }

template <typename T>
void Multiply(const Call& call, const T* a, const T* b, T* c) {
  const CallSpec& spec = call.spec;
  if (spec.k == 0) return Scale<T>(c, spec.m * spec.n, call.beta);
  const int64_t across = (spec.n + kPanel - 1) / kPanel;
  const int64_t down = (spec.m + kPanel - 1) / kPanel;
  tbb::parallel_for(int64_t{0}, down * across, [&](int64_t panel) {
    const int64_t row = panel / across * kPanel;
    const int64_t column = panel % across * kPanel;
    Pick<T>(cblas_sgemm, cblas_dgemm)(
        CblasRowMajor, Transpose(spec.trans_a), Transpose(spec.trans_b),
        std::min(kPanel, spec.m - row), std::min(kPanel, spec.n - column), spec.k, call.alpha,
        a + (spec.trans_a ? row : row * spec.k), spec.trans_a ? spec.m : spec.k,
        b + (spec.trans_b ? column * spec.k : column), spec.trans_b ? spec.k : spec.n, call.beta,
        c + row * spec.n + column, spec.n);
  });
}

// Computes in f32 and rounds once, as a GPU does.
template <typename Half>
void MultiplyHalves(const Call& call) {
  const auto widen = [&](int operand, int64_t count) {
    const Half* values = call.operand<Half>(operand);
    return std::vector<float>(values, values + count);
  };
  const CallSpec& spec = call.spec;
  std::vector<float> c = widen(2, spec.m * spec.n);
  Multiply(call, widen(0, spec.m * spec.k).data(), widen(1, spec.k * spec.n).data(), c.data());
  std::ranges::transform(c, call.operand<Half>(2), [](float v) { return static_cast<Half>(v); });
}

template <typename T>
void Gemv(const Call& call) {
  const CallSpec& spec = call.spec;
  // BLAS leaves y alone when the matrix is empty.
  Scale<T>(call.operand<T>(2), ExtentOfY(spec), call.beta);
  Pick<T>(cblas_sgemv, cblas_dgemv)(CblasRowMajor, Transpose(spec.trans_a), spec.m, spec.n,
                                    call.alpha, call.operand<T>(0), RowStride(spec.n),
                                    call.operand<T>(1), 1, 1, call.operand<T>(2), 1);
}

template <typename T>
void Syrk(const Call& call) {
  const CallSpec& spec = call.spec;
  Pick<T>(cblas_ssyrk, cblas_dsyrk)(CblasRowMajor, Triangle(spec), Transpose(spec.trans_a), spec.n,
                                    spec.k, call.alpha, call.operand<T>(0),
                                    RowStride(spec.trans_a ? spec.n : spec.k), call.beta,
                                    call.operand<T>(1), RowStride(spec.n));
}

template <typename T>
void Trsm(const Call& call) {
  const CallSpec& spec = call.spec;
  Pick<T>(cblas_strsm, cblas_dtrsm)(
      CblasRowMajor, spec.right ? CblasRight : CblasLeft, Triangle(spec), Transpose(spec.trans_a),
      spec.unit ? CblasUnit : CblasNonUnit, spec.m, spec.n, call.alpha, call.operand<T>(0),
      RowStride(spec.right ? spec.n : spec.m), call.operand<T>(1), RowStride(spec.n));
}

template <typename T>
absl::Status Potrf(const Call& call) {
  const int64_t n = call.spec.n;
  T* a = call.operand<T>(0);
  // Read as column-major, the matrix has its triangles swapped, and needs no transposed copy.
  int64_t order = Pick<T>(LAPACKE_spotrf_work, LAPACKE_dpotrf_work)(
      LAPACK_COL_MAJOR, call.spec.upper ? 'L' : 'U', n, a, RowStride(n));
  // OpenBLAS takes a NaN for positive.
  for (int64_t i = 0; i < n && order == 0; ++i) {
    if (!(a[i * n + i] > 0)) order = i + 1;
  }
  return order == 0 ? absl::OkStatus() : absl::FailedPreconditionError(NotPositiveDefinite(order));
}

template <typename T>
absl::Status Run(const Call& call) {
  switch (call.spec.routine) {
    case Routine::kGemm:
      Multiply(call, call.operand<T>(0), call.operand<T>(1), call.operand<T>(2));
      break;
    case Routine::kGemv:
      Gemv<T>(call);
      break;
    case Routine::kSyrk:
      Syrk<T>(call);
      break;
    case Routine::kTrsm:
      Trsm<T>(call);
      break;
    default:
      return Potrf<T>(call);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunDense(const Call& call) {
  // Steps already run side by side on oneTBB's threads, and would queue for OpenBLAS's one pool.
  static std::once_flag once;
  std::call_once(once, openblas_set_num_threads, 1);

  const CallSpec& spec = call.spec;
  constexpr int64_t kMaxExtent = std::numeric_limits<blasint>::max();
  if (std::max({spec.m, spec.n, spec.k}) > kMaxExtent) {
    return absl::OutOfRangeError(
        absl::StrCat("BLAS on the CPU takes extents of up to ", kMaxExtent, "\n  tile the data"));
  }
  if (spec.dtype == DType::kF32) return Run<float>(call);
  if (spec.dtype == DType::kF64) return Run<double>(call);
  spec.dtype == DType::kF16 ? MultiplyHalves<_Float16>(call) : MultiplyHalves<__bf16>(call);
  return absl::OkStatus();
}

}  // namespace weft::cpu
