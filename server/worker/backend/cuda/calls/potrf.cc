// potrf, by cuSOLVER.

#include <cstdint>

#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cuda/calls/cusolver.h"
#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

// cuSOLVER is column-major, so its lower triangle is Weft's upper. Its code for the other triangle
// is two to three times as slow, which costs more than transposing there and back.
class Potrf final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(api_, Load<Cusolver>());
    WEFT_ASSIGN_OR_RETURN(handle_, HandleFor(*api_, gpu_));
    WEFT_ASSIGN_OR_RETURN(transpose_, FindKernel(gpu_, "matrices", "transpose", spec_.dtype));
    WEFT_ASSIGN_OR_RETURN(check_, FindKernel(gpu_, "matrices", "check_diagonal", spec_.dtype));
    WEFT_RETURN_IF_ERROR(api_->potrf_elements[spec_.dtype](handle_, Fill::kLower, spec_.n, nullptr,
                                                           spec_.n, &workspace_elements_));
    WEFT_ASSIGN_OR_RETURN(workspace_,
                          AllocateOnDevice(gpu_, static_cast<uint64_t>(workspace_elements_) *
                                                     DTypeBytes(spec_.dtype)));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    void* a = operands.call.operands[0];
    WEFT_RETURN_IF_ERROR(TransposeIfLower(stream, a));
    WEFT_RETURN_IF_ERROR(api_->set_stream(handle_, stream));
    WEFT_RETURN_IF_ERROR(api_->potrf[spec_.dtype](handle_, Fill::kLower, spec_.n, a, spec_.n,
                                                  workspace_.get(), workspace_elements_,
                                                  operands.failure));
    WEFT_RETURN_IF_ERROR(TransposeIfLower(stream, a));
    return Launch(check_, stream, 1, DiagonalArguments{a, spec_.n, operands.failure});
  }

  std::string Explain(int32_t failure) const override { return NotPositiveDefinite(failure); }

 private:
  absl::Status TransposeIfLower(CUstream stream, void* a) const {
    if (spec_.upper) return absl::OkStatus();
    const int64_t tiles = DivideUp(spec_.n, kTransposeTile);
    return Launch(transpose_, stream, tiles * tiles, TransposeArguments{a, spec_.n});
  }

  const Cusolver* api_ = nullptr;
  void* handle_ = nullptr;
  CUfunction transpose_ = nullptr;
  CUfunction check_ = nullptr;
  int workspace_elements_ = 0;
  DeviceMemory workspace_;
};

const Routine kPotrf("potrf", [](const Gpu& gpu, const CallStep& step) {
  return step.count > 1 ? PotrfBatchRecorder(gpu, step) : Make<Potrf>(gpu, step);
});

}  // namespace
}  // namespace weft::cuda
