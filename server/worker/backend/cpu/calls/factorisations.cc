// potrf, solve, lstsq, qr, svd and eigh, by LAPACK.

#include <algorithm>
#include <cmath>
#include <complex>
#include <mutex>
#include <vector>

#define lapack_complex_float std::complex<float>    // NOLINT(readability-identifier-naming)
#define lapack_complex_double std::complex<double>  // NOLINT(readability-identifier-naming)
#include <lapacke.h>

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cpu/calls/routines.h"

#define WEFT_LAPACK_OF(real, complex) \
  Pick<T>(LAPACKE_s##real, LAPACKE_d##real, LAPACKE_c##complex, LAPACKE_z##complex)
#define WEFT_LAPACK(name) WEFT_LAPACK_OF(name, name)

namespace weft::cpu {
namespace {

constexpr int kColumns = LAPACK_COL_MAJOR;

// The operands of one matrix of a stack.
template <typename T>
struct Problem {
  using Real = decltype(std::real(T()));

  template <typename Element = T>
  Element* At(int operand) const {
    return call.operand<Element>(operand) +
           ElementCount(call.array(operand).shape) / StackSize(call.array(0)) * number;
  }

  const Call& call;
  int64_t number;
  int m = static_cast<int>(call.spec.m);
  int n = static_cast<int>(call.spec.n);
  int k = static_cast<int>(call.spec.k);
};

template <typename T>
bool IsFinite(const T* begin, const T* end) {
  return std::all_of(begin, end, [](T value) {
    return std::isfinite(std::real(value)) && std::isfinite(std::imag(value));
  });
}

absl::Status Converged(const Call& call, int info) {
  if (info == LAPACK_WORK_MEMORY_ERROR) throw std::bad_alloc();
  return info == 0 ? absl::OkStatus() : absl::FailedPreconditionError(NoConvergence(call.spec));
}

template <typename T>
absl::Status Potrf(const Call& call) {
  const int64_t n = call.spec.n;
  T* a = call.operand<T>(0);
  // Read as column-major, the matrix has its triangles swapped, and needs no transposed copy.
  int64_t order = Pick<T>(LAPACKE_spotrf_work, LAPACKE_dpotrf_work)(
      kColumns, call.spec.upper ? 'L' : 'U', n, a, n);
  // OpenBLAS takes a NaN for positive.
  for (int64_t i = 0; i < n && order == 0; ++i) {
    if (!(a[i * n + i] > 0)) order = i + 1;
  }
  return order == 0 ? absl::OkStatus() : absl::FailedPreconditionError(NotPositiveDefinite(order));
}

template <typename T>
absl::Status Solve(const Problem<T>& p) {
  std::vector<int> pivots(p.n);
  if (WEFT_LAPACK(gesv_work)(kColumns, p.n, p.k, p.At(0), p.n, pivots.data(), p.At(1), p.n) != 0)
    return absl::FailedPreconditionError(Singular());
  std::copy_n(p.At(1), int64_t{p.n} * p.k, p.At(2));
  return absl::OkStatus();
}

template <typename T>
absl::Status Lstsq(const Problem<T>& p) {
  if (!IsFinite(p.At(0), p.At(0) + int64_t{p.m} * p.n)) return Converged(p.call, 1);
  const int64_t rows = std::max(p.m, p.n);
  std::vector<T> sides(rows * p.k);
  for (int64_t j = 0; j < p.k; ++j) std::copy_n(p.At(1) + j * p.m, p.m, &sides[j * rows]);
  std::vector<typename Problem<T>::Real> singular(std::min(p.m, p.n));
  int rank = 0;
  WEFT_RETURN_IF_ERROR(
      Converged(p.call, WEFT_LAPACK(gelsd)(kColumns, p.m, p.n, p.k, p.At(0), p.m, sides.data(),
                                           rows, singular.data(), RankCutoff(p.call.spec), &rank)));
  for (int64_t j = 0; j < p.k; ++j) std::copy_n(&sides[j * rows], p.n, p.At(2) + j * p.n);
  return absl::OkStatus();
}

template <typename T>
absl::Status Qr(const Problem<T>& p) {
  const int reflectors = std::min(p.m, p.n);
  std::vector<T> tau(reflectors);
  const T* a = p.At(0);
  WEFT_RETURN_IF_ERROR(
      Converged(p.call, WEFT_LAPACK(geqrf)(kColumns, p.m, p.n, p.At(0), p.m, tau.data())));
  T* r = p.At(p.call.last());
  for (int64_t j = 0; j < p.n; ++j) {
    for (int64_t i = 0; i < p.k; ++i) r[j * p.k + i] = i <= j ? a[j * p.m + i] : T(0);
  }
  if (p.call.last() == 1) return absl::OkStatus();
  std::copy_n(a, int64_t{p.m} * reflectors, p.At(1));
  return Converged(p.call, WEFT_LAPACK_OF(orgqr, ungqr)(kColumns, p.m, p.k, reflectors, p.At(1),
                                                        p.m, tau.data()));
}

template <typename T>
absl::Status Svd(const Problem<T>& p) {
  if (!IsFinite(p.At(0), p.At(0) + int64_t{p.m} * p.n)) return Converged(p.call, 1);
  const bool has_vectors = p.call.last() == 3;
  return Converged(p.call, WEFT_LAPACK(gesdd)(kColumns,
                                              !has_vectors ? 'N'
                                              : p.k == p.m ? 'A'
                                                           : 'S',
                                              p.m, p.n, p.At(0), p.m,
                                              p.template At<typename Problem<T>::Real>(1),
                                              has_vectors ? p.At(2) : nullptr, p.m,
                                              has_vectors ? p.At(3) : nullptr, p.n));
}

template <typename T>
absl::Status Eigh(const Problem<T>& p) {
  T* a = p.At(0);
  const bool upper = p.call.spec.upper;
  for (int64_t j = 0; j < p.n; ++j) {
    if (!IsFinite(a + j * p.n + (upper ? 0 : j), a + j * p.n + (upper ? j + 1 : p.n)))
      return Converged(p.call, 1);
  }
  const bool has_vectors = p.call.last() == 2;
  WEFT_RETURN_IF_ERROR(Converged(
      p.call,
      WEFT_LAPACK_OF(syevd, heevd)(kColumns, has_vectors ? 'V' : 'N', upper ? 'U' : 'L', p.n, a,
                                   p.n, p.template At<typename Problem<T>::Real>(1))));
  if (has_vectors) std::copy_n(a, int64_t{p.n} * p.n, p.At(2));
  return absl::OkStatus();
}

// `Solver` is a generic lambda that takes a Problem.
template <typename Solver>
Routine::Run* ForEachMatrix(Solver /*solver*/) {
  return [](const Call& call) {
    // NaNs go through solve and qr as they do in NumPy. The others look for them by themselves.
    static std::once_flag once;
    std::call_once(once, LAPACKE_set_nancheck, 0);
    return WithFloatType(call.spec.dtype, [&]<typename T>(T) {
      for (int64_t number = 0; number < StackSize(call.array(0)); ++number)
        WEFT_RETURN_IF_ERROR(Solver()(Problem<T>{call, number}));
      return absl::OkStatus();
    });
  };
}

const Routine kPotrf("potrf", [](const Call& call) {
  return call.spec.dtype == DType::kF32 ? Potrf<float>(call) : Potrf<double>(call);
});
const Routine kSolve("solve", ForEachMatrix([](const auto& problem) { return Solve(problem); }));
const Routine kLstsq("lstsq", ForEachMatrix([](const auto& problem) { return Lstsq(problem); }));
const Routine kQr("qr", ForEachMatrix([](const auto& problem) { return Qr(problem); }));
const Routine kSvd("svd", ForEachMatrix([](const auto& problem) { return Svd(problem); }));
const Routine kEigh("eigh", ForEachMatrix([](const auto& problem) { return Eigh(problem); }));

}  // namespace
}  // namespace weft::cpu
