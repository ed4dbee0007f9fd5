// qr, lstsq, svd and eigh, by cuSOLVER. They wait for the device, and so run outside any graph.

#include <algorithm>
#include <array>
#include <cmath>

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cuda/calls/cublas.h"
#include "server/worker/backend/cuda/calls/cusolver.h"
#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

// Runs a routine on each matrix of a stack.
class Decomposition : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() final {
    WEFT_ASSIGN_OR_RETURN(api_, Load<Cusolver>());
    // After these routines, a handle allocates in the middle of others, which no graph can record.
    WEFT_ASSIGN_OR_RETURN(handle_, HandleFor<Decomposition>(*api_, gpu_));
    WEFT_ASSIGN_OR_RETURN(answer_, AllocatePinned(gpu_, sizeof(int)));
    WEFT_ASSIGN_OR_RETURN(outcome_, AllocateOnDevice(gpu_, sizeof(int)));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) final {
    stream_ = stream;
    WEFT_RETURN_IF_ERROR(api_->set_stream(handle_, stream));
    const int64_t count = StackSize(step_.operands[0]);
    for (int64_t number = 0; number < count; ++number) {
      at_.clear();
      for (size_t index = 0; index < step_.operands.size(); ++index) {
        const int64_t bytes =
            ElementCount(step_.operands[index].shape) / count * DTypeBytes(TypeOf(index));
        at_.push_back(static_cast<char*>(operands.call.operands[index]) + number * bytes);
      }
      WEFT_RETURN_IF_ERROR(Run());
    }
    return absl::OkStatus();
  }

 protected:
  enum class Use : uint8_t {
    kWork,
    kReflectors,
    kAdjoint,
    kSquare,
    kLeft,
    kRight,
    kValues,
    kSides,
    kVectors,
    kCount
  };

  virtual absl::Status Run() = 0;
  virtual DType TypeOf(size_t /*operand*/) const { return dtype_; }

  // Memory that stays from run to run. Freeing it waits for the work that may still use it.
  absl::StatusOr<char*> Memory(Use use, int64_t elements) {
    auto& [memory, size] = memories_[Number(use)];
    if (elements < 0)
      return absl::OutOfRangeError(
          absl::StrCat(spec_.name, " needs a workspace past cuSOLVER's 32 bits"));
    if (elements > size) {
      WEFT_ASSIGN_OR_RETURN(memory, AllocateOnDevice(gpu_, elements * DTypeBytes(dtype_)));
      size = elements;
    }
    return memory.get();
  }

  int* outcome() const { return reinterpret_cast<int*>(outcome_.get()); }
  int& answer() const { return *reinterpret_cast<int*>(answer_.get()); }

  absl::Status Extract(const ExtractArguments& arguments) const {
    WEFT_ASSIGN_OR_RETURN(const CUfunction kernel, FindKernel(gpu_, "matrices", "extract", dtype_));
    return Launch(kernel, stream_, BlocksToCover(arguments.rows * arguments.columns), arguments);
  }

  absl::StatusOr<bool> Finds(std::string_view name, int64_t blocks,
                             InspectArguments arguments) const {
    WEFT_ASSIGN_OR_RETURN(const CUfunction kernel, FindKernel(gpu_, "matrices", name, dtype_));
    *(arguments.found = &answer()) = 0;
    WEFT_RETURN_IF_ERROR(Launch(kernel, stream_, blocks, arguments));
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuStreamSynchronize, stream_));
    return answer() != 0;
  }

  // An iteration on a NaN may run to its limit, or seem to converge.
  absl::Status CheckIsFinite(char* matrix, int rows, int columns,
                             Triangle triangle = Triangle::kBoth) const {
    WEFT_ASSIGN_OR_RETURN(const bool is_bad,
                          Finds("find_non_finite", BlocksToCover(int64_t{rows} * columns),
                                {matrix, rows, columns, triangle}));
    return is_bad ? absl::FailedPreconditionError(NoConvergence(spec_)) : absl::OkStatus();
  }

  absl::Status CheckConverged() const {
    WEFT_RETURN_IF_ERROR(Copy(stream_, outcome(), &answer(), sizeof(int)));
    WEFT_RETURN_IF_ERROR(WEFT_CU(cuStreamSynchronize, stream_));
    return answer() != 0 ? absl::FailedPreconditionError(NoConvergence(spec_)) : absl::OkStatus();
  }

  // Returns the factors of the reflectors, which are left below R.
  absl::StatusOr<char*> Factorise(char* a, int rows, int columns) {
    int size = 0;
    WEFT_RETURN_IF_ERROR(api_->geqrf_elements[dtype_](handle_, rows, columns, a, rows, &size));
    WEFT_ASSIGN_OR_RETURN(char* const work, Memory(Use::kWork, size));
    WEFT_ASSIGN_OR_RETURN(char* const tau, Memory(Use::kReflectors, std::min(rows, columns)));
    WEFT_RETURN_IF_ERROR(
        api_->geqrf[dtype_](handle_, rows, columns, a, rows, tau, work, size, outcome()));
    return tau;
  }

  absl::Status SingularValuesOf(char* a, int rows, int columns, char* s) {
    WEFT_RETURN_IF_ERROR(CheckIsFinite(a, rows, columns));
    int size = 0;
    WEFT_RETURN_IF_ERROR(api_->gesvd_elements[dtype_](handle_, rows, columns, &size));
    WEFT_ASSIGN_OR_RETURN(char* const work, Memory(Use::kWork, size));
    WEFT_RETURN_IF_ERROR(api_->gesvd[dtype_](handle_, 'N', 'N', rows, columns, a, rows, s, nullptr,
                                             rows, nullptr, columns, work, size, nullptr,
                                             outcome()));
    return CheckConverged();
  }

  // With vectors, Jacobi's method takes half the time of the QR iteration.
  absl::Status Svd(bool is_reduced, char* a, int rows, int columns, char* s, char* u, char* vt) {
    WEFT_RETURN_IF_ERROR(CheckIsFinite(a, rows, columns));
    static void* options = nullptr;
    if (options == nullptr) WEFT_RETURN_IF_ERROR(api_->create_jacobi_options(&options));
    WEFT_ASSIGN_OR_RETURN(char* const v, Memory(Use::kVectors, int64_t{columns} * columns));
    int size = 0;
    WEFT_RETURN_IF_ERROR(api_->gesvdj_elements[dtype_](
        handle_, 1, is_reduced, rows, columns, a, rows, s, u, rows, v, columns, &size, options));
    WEFT_ASSIGN_OR_RETURN(char* const work, Memory(Use::kWork, size));
    WEFT_RETURN_IF_ERROR(api_->gesvdj[dtype_](handle_, 1, is_reduced, rows, columns, a, rows, s, u,
                                              rows, v, columns, work, size, outcome(), options));
    WEFT_RETURN_IF_ERROR(Extract(
        {v, columns, 1, columns, vt, columns, columns, Triangle::kBoth, /*conjugates=*/true}));
    return CheckConverged();
  }

  const DType dtype_ = spec_.dtype;
  const int m_ = static_cast<int>(spec_.m);
  const int n_ = static_cast<int>(spec_.n);
  const int k_ = static_cast<int>(spec_.k);
  const Cusolver* api_ = nullptr;
  void* handle_ = nullptr;
  CUstream stream_ = nullptr;
  std::vector<char*> at_;  // The current matrix's operands.

 private:
  std::array<std::pair<DeviceMemory, int64_t>, Number(Use::kCount)> memories_;
  PinnedMemory answer_;
  DeviceMemory outcome_;
};

class Qr final : public Decomposition {
 public:
  using Decomposition::Decomposition;

 private:
  absl::Status Run() override {
    WEFT_ASSIGN_OR_RETURN(char* const tau, Factorise(at_[0], m_, n_));
    WEFT_RETURN_IF_ERROR(Extract({at_[0], 1, m_, m_, at_.back(), k_, n_, Triangle::kUpper}));
    if (at_.size() == 2) return absl::OkStatus();
    const int reflectors = std::min(m_, n_);
    WEFT_RETURN_IF_ERROR(
        Copy(stream_, at_[0], at_[1], uint64_t{DTypeBytes(dtype_)} * m_ * reflectors));
    int size = 0;
    WEFT_RETURN_IF_ERROR(
        api_->orgqr_elements[dtype_](handle_, m_, k_, reflectors, at_[1], m_, tau, &size));
    WEFT_ASSIGN_OR_RETURN(char* const work, Memory(Use::kWork, size));
    return api_->orgqr[dtype_](handle_, m_, k_, reflectors, at_[1], m_, tau, work, size, outcome());
  }
};

// A tall matrix is Q R, and x is R's inverse times Q's adjoint times b. A wide one is the adjoint
// of such a product. If R is close to singular, its pseudo-inverse takes the place of its inverse.
class Lstsq final : public Decomposition {
 public:
  using Decomposition::Decomposition;

 private:
  absl::Status Run() override {
    WEFT_RETURN_IF_ERROR(CheckIsFinite(at_[0], m_, n_));
    char* a = at_[0];
    if (is_wide_) {
      WEFT_ASSIGN_OR_RETURN(a, Memory(Use::kAdjoint, int64_t{m_} * n_));
      WEFT_RETURN_IF_ERROR(
          Extract({at_[0], m_, 1, n_, a, n_, m_, Triangle::kBoth, /*conjugates=*/true}));
    }
    WEFT_ASSIGN_OR_RETURN(char* const tau, Factorise(a, rows_, order_));
    if (!is_wide_) WEFT_RETURN_IF_ERROR(ApplyQ(adjoint_, a, tau, at_[1]));
    // Without pivoting, R's diagonal may overstate its least singular value, so this has a margin.
    const double cutoff = std::pow(RankCutoff(spec_), 2.0 / 3);
    WEFT_ASSIGN_OR_RETURN(const bool is_singular,
                          Finds("find_small_pivot", 1,
                                {.matrix = a, .rows = rows_, .columns = order_, .cutoff = cutoff}));
    WEFT_ASSIGN_OR_RETURN(blas_, Load<Cublas>());
    WEFT_ASSIGN_OR_RETURN(blas_handle_, HandleFor(*blas_, gpu_));
    WEFT_RETURN_IF_ERROR(blas_->Ready(blas_handle_, stream_, PointerMode::kHost));
    WEFT_RETURN_IF_ERROR(is_singular ? ApplyPseudoInverse(a, at_[1])
                                     : blas_->trsm[dtype_](blas_handle_, Side::kLeft, Fill::kUpper,
                                                           is_wide_ ? adjoint_ : Operation::kPlain,
                                                           Diagonal::kStored, order_, k_, One(), a,
                                                           rows_, at_[1], m_));
    WEFT_RETURN_IF_ERROR(Extract({at_[1], 1, m_, order_, at_[2], n_, k_}));
    return is_wide_ ? ApplyQ(Operation::kPlain, a, tau, at_[2]) : absl::OkStatus();
  }

  const void* One() const {
    static constexpr std::complex<float> kSingle = 1;
    static constexpr std::complex<double> kDouble = 1;
    return RealPart(dtype_) == DType::kF32 ? static_cast<const void*>(&kSingle) : &kDouble;
  }

  absl::Status ApplyQ(Operation operation, char* a, char* tau, char* sides) {
    int size = 0;
    WEFT_RETURN_IF_ERROR(api_->ormqr_elements[dtype_](handle_, Side::kLeft, operation, rows_, k_,
                                                      order_, a, rows_, tau, sides, rows_, &size));
    WEFT_ASSIGN_OR_RETURN(char* const work, Memory(Use::kWork, size));
    return api_->ormqr[dtype_](handle_, Side::kLeft, operation, rows_, k_, order_, a, rows_, tau,
                               sides, rows_, work, size, outcome());
  }

  // Replaces the first rows of the sides.
  absl::Status ApplyPseudoInverse(char* a, char* sides) {
    const int64_t square = int64_t{order_} * order_;
    WEFT_ASSIGN_OR_RETURN(char* const r, Memory(Use::kSquare, square));
    WEFT_ASSIGN_OR_RETURN(char* const u, Memory(Use::kLeft, square));
    WEFT_ASSIGN_OR_RETURN(char* const vt, Memory(Use::kRight, square));
    WEFT_ASSIGN_OR_RETURN(char* const s, Memory(Use::kValues, order_));
    WEFT_ASSIGN_OR_RETURN(char* const between, Memory(Use::kSides, int64_t{order_} * k_));
    WEFT_RETURN_IF_ERROR(is_wide_
                             ? Extract({a, rows_, 1, order_, r, order_, order_, Triangle::kLower,
                                        /*conjugates=*/true})
                             : Extract({a, 1, rows_, order_, r, order_, order_, Triangle::kUpper}));
    WEFT_RETURN_IF_ERROR(Svd(/*is_reduced=*/false, r, order_, order_, s, u, vt));
    const auto multiply = [&](char* factor, char* from, int from_rows, char* to, int to_rows) {
      static constexpr std::complex<double> kZero = 0;
      const cudaDataType type = DataTypeOf(dtype_);
      return blas_->gemm(blas_handle_, adjoint_, Operation::kPlain, order_, k_, order_, One(),
                         factor, type, order_, from, type, from_rows, &kZero, to, type, to_rows,
                         ComputeFor(dtype_), kDefaultGemm);
    };
    WEFT_RETURN_IF_ERROR(multiply(u, sides, m_, between, order_));
    WEFT_RETURN_IF_ERROR(Extract({between, 1, order_, order_, between, order_, k_, Triangle::kBoth,
                                  false, s, RankCutoff(spec_)}));
    return multiply(vt, between, order_, sides, m_);
  }

  const bool is_wide_ = m_ < n_;
  const int rows_ = std::max(m_, n_);
  const int order_ = std::min(m_, n_);
  const Operation adjoint_ = IsComplex(dtype_) ? Operation::kAdjoint : Operation::kTransposed;
  const Cublas* blas_ = nullptr;
  void* blas_handle_ = nullptr;
};

// Its second operand is real.
class Spectral : public Decomposition {
 public:
  using Decomposition::Decomposition;

 private:
  DType TypeOf(size_t operand) const final { return operand == 1 ? RealPart(dtype_) : dtype_; }
};

class SingularValues final : public Spectral {
 public:
  using Spectral::Spectral;

 private:
  absl::Status Run() override {
    if (at_.size() == 2) return SingularValuesOf(at_[0], m_, n_, at_[1]);
    return Svd(/*is_reduced=*/k_ != m_, at_[0], m_, n_, at_[1], at_[2], at_[3]);
  }
};

class Eigh final : public Spectral {
 public:
  using Spectral::Spectral;

 private:
  absl::Status Run() override {
    WEFT_RETURN_IF_ERROR(
        CheckIsFinite(at_[0], n_, n_, spec_.upper ? Triangle::kUpper : Triangle::kLower));
    const int has_vectors = at_.size() == 3;
    const Fill fill = spec_.upper ? Fill::kUpper : Fill::kLower;
    int size = 0;
    WEFT_RETURN_IF_ERROR(
        api_->syevd_elements[dtype_](handle_, has_vectors, fill, n_, at_[0], n_, at_[1], &size));
    WEFT_ASSIGN_OR_RETURN(char* const work, Memory(Use::kWork, size));
    WEFT_RETURN_IF_ERROR(api_->syevd[dtype_](handle_, has_vectors, fill, n_, at_[0], n_, at_[1],
                                             work, size, outcome()));
    if (has_vectors != 0)
      WEFT_RETURN_IF_ERROR(Copy(stream_, at_[0], at_[2], uint64_t{DTypeBytes(dtype_)} * n_ * n_));
    return CheckConverged();
  }
};

const Routine kRoutines[] = {
    {"qr", Make<Qr>}, {"lstsq", Make<Lstsq>}, {"svd", Make<SingularValues>}, {"eigh", Make<Eigh>}};

}  // namespace
}  // namespace weft::cuda
