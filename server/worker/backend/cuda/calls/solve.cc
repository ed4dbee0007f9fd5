// solve, by cuSOLVER, or by cuBLAS for a stack of small matrices.

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cuda/calls/batch_arguments.h"
#include "server/worker/backend/cuda/calls/cublas.h"
#include "server/worker/backend/cuda/calls/cusolver.h"
#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

// Beyond this order one matrix at a time is faster, unless there are very many.
constexpr int64_t kMaxBatchedOrder = 512;
constexpr int64_t kMostSolvedSingly = 256;
constexpr size_t kBlasWorkspaceBytes = 1 << 20;

class Solve final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(first_failure_,
                          FindKernel(gpu_, "batches", "first_failure", DType::kI32));
    // Each matrix's pivots and outcome, and one more word that nobody reads.
    WEFT_ASSIGN_OR_RETURN(integers_,
                          AllocateOnDevice(gpu_, (count_ * (n_ + int64_t{1}) + 1) * sizeof(int)));
    if (is_batched_) {
      WEFT_ASSIGN_OR_RETURN(blas_, Load<Cublas>());
      WEFT_ASSIGN_OR_RETURN(handle_, HandleFor(*blas_, gpu_));
      WEFT_ASSIGN_OR_RETURN(list_, FindKernel(gpu_, "matrices", "list_addresses", DType::kU64));
      WEFT_ASSIGN_OR_RETURN(
          workspace_, AllocateOnDevice(gpu_, kBlasWorkspaceBytes + 2 * count_ * sizeof(void*)));
      return absl::OkStatus();
    }
    WEFT_ASSIGN_OR_RETURN(solver_, Load<Cusolver>());
    WEFT_ASSIGN_OR_RETURN(handle_, HandleFor(*solver_, gpu_));
    int elements = 0;
    WEFT_RETURN_IF_ERROR(
        solver_->getrf_elements[spec_.dtype](handle_, n_, n_, nullptr, n_, &elements));
    WEFT_ASSIGN_OR_RETURN(workspace_, AllocateOnDevice(gpu_, elements * element_bytes_));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    const std::vector<void*>& at = operands.call.operands;
    const AddressArguments stacks = {{static_cast<char*>(at[0]), static_cast<char*>(at[2])},
                                     {element_bytes_ * n_ * n_, element_bytes_ * n_ * k_},
                                     count_};
    int* const outcomes = count_ == 1 ? operands.failure : pivots() + count_ * n_;
    WEFT_RETURN_IF_ERROR(Copy(stream, at[1], at[2], count_ * stacks.bytes[1]));
    WEFT_RETURN_IF_ERROR(is_batched_ ? SolveAll(stream, stacks, outcomes)
                                     : SolveEach(stream, stacks, outcomes));
    if (count_ == 1) return absl::OkStatus();
    return Launch(
        first_failure_, stream, 1,
        PotrfBatchArguments{
            .count = static_cast<int>(count_), .failures = outcomes, .failure = operands.failure});
  }

  std::string Explain(int32_t /*failure*/) const override { return Singular(); }

 private:
  int* pivots() const { return reinterpret_cast<int*>(integers_.get()); }

  absl::Status SolveEach(CUstream stream, const AddressArguments& stacks, int* outcomes) const {
    WEFT_RETURN_IF_ERROR(solver_->set_stream(handle_, stream));
    for (int64_t number = 0; number < count_; ++number) {
      char* const a = stacks.firsts[0] + number * stacks.bytes[0];
      WEFT_RETURN_IF_ERROR(solver_->getrf[spec_.dtype](handle_, n_, n_, a, n_, workspace_.get(),
                                                       pivots(), outcomes + number));
      WEFT_RETURN_IF_ERROR(solver_->getrs[spec_.dtype](
          handle_, Operation::kPlain, n_, k_, a, n_, pivots(),
          stacks.firsts[1] + number * stacks.bytes[1], n_, pivots() + count_ * (n_ + 1)));
    }
    return absl::OkStatus();
  }

  absl::Status SolveAll(CUstream stream, AddressArguments stacks, int* outcomes) const {
    stacks.addresses = reinterpret_cast<void**>(workspace_.get() + kBlasWorkspaceBytes);
    WEFT_RETURN_IF_ERROR(Launch(list_, stream, BlocksToCover(2 * count_), stacks));
    WEFT_RETURN_IF_ERROR(
        blas_->Ready(handle_, stream, PointerMode::kHost, workspace_.get(), kBlasWorkspaceBytes));
    WEFT_RETURN_IF_ERROR(blas_->getrf_batch[spec_.dtype](
        handle_, n_, static_cast<void*>(stacks.addresses), n_, pivots(), outcomes, count_));
    int ignored = 0;
    return blas_->getrs_batch[spec_.dtype](
        handle_, Operation::kPlain, n_, k_, static_cast<void*>(stacks.addresses), n_, pivots(),
        static_cast<void*>(stacks.addresses + count_), n_, &ignored, count_);
  }

  const int n_ = static_cast<int>(spec_.n);
  const int k_ = static_cast<int>(spec_.k);
  const int64_t element_bytes_ = DTypeBytes(spec_.dtype);
  const int64_t count_ = StackSize(step_.operands[0]);
  const bool is_batched_ = count_ > (n_ <= kMaxBatchedOrder ? 1 : kMostSolvedSingly);
  const Cublas* blas_ = nullptr;
  const Cusolver* solver_ = nullptr;
  void* handle_ = nullptr;
  CUfunction first_failure_ = nullptr;
  CUfunction list_ = nullptr;
  DeviceMemory integers_;
  DeviceMemory workspace_;
};

const Routine kSolve("solve", Make<Solve>);

}  // namespace
}  // namespace weft::cuda
