// potrf, by cuSOLVER.

#include <cstdint>

#include "server/backend/calls/common.h"
#include "server/backend/cuda/calls/kernels.h"
#include "server/backend/cuda/calls/library.h"
#include "server/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

enum class Fill : int { kLower, kUpper };

struct Cusolver {
  using Measure = Function<void*, Fill, int, void*, int, int*>;
  using Factorise = Function<void*, Fill, int, void*, int, void*, int, int*>;

  Library library{"cuSOLVER", "libcusolver.so.12"};
  Function<void**> create{library, "cusolverDnCreate"};
  Function<void*, CUstream> set_stream{library, "cusolverDnSetStream"};
  Measure spotrf_elements{library, "cusolverDnSpotrf_bufferSize"};
  Measure dpotrf_elements{library, "cusolverDnDpotrf_bufferSize"};
  Factorise spotrf{library, "cusolverDnSpotrf"};
  Factorise dpotrf{library, "cusolverDnDpotrf"};
};

class Potrf final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(api_, Load<Cusolver>());
    WEFT_ASSIGN_OR_RETURN(handle_, HandleFor(*api_, gpu_));
    WEFT_ASSIGN_OR_RETURN(check_, FindKernel(gpu_, "matrices", "check_diagonal", spec_.dtype));
    WEFT_RETURN_IF_ERROR((f64_ ? api_->dpotrf_elements : api_->spotrf_elements)(
        handle_, fill_, spec_.n, nullptr, spec_.n, &workspace_elements_));
    WEFT_ASSIGN_OR_RETURN(workspace_,
                          AllocateOnDevice(gpu_, static_cast<uint64_t>(workspace_elements_) *
                                                     DTypeBytes(spec_.dtype)));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    void* a = operands.call.operands[0];
    WEFT_RETURN_IF_ERROR(api_->set_stream(handle_, stream));
    WEFT_RETURN_IF_ERROR((f64_ ? api_->dpotrf : api_->spotrf)(handle_, fill_, spec_.n, a, spec_.n,
                                                              workspace_.get(), workspace_elements_,
                                                              operands.failure));
    return Launch(check_, stream, 1, DiagonalArguments{a, spec_.n, operands.failure});
  }

  bool MayFail() const override { return true; }
  std::string Explain(int32_t failure) const override { return NotPositiveDefinite(failure); }

 private:
  const bool f64_ = spec_.dtype == DType::kF64;
  // Read as column-major, the matrix has its triangles swapped.
  const Fill fill_ = spec_.upper ? Fill::kLower : Fill::kUpper;
  const Cusolver* api_ = nullptr;
  void* handle_ = nullptr;
  CUfunction check_ = nullptr;
  int workspace_elements_ = 0;
  DeviceMemory workspace_;
};

}  // namespace

std::unique_ptr<CallRecorder> PotrfRecorder(const Gpu& gpu, const CallStep& step) {
  return std::make_unique<Potrf>(gpu, step);
}

}  // namespace weft::cuda
