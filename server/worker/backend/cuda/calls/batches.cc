// Batches of small syrk and potrf calls, by the kernels of batches.cu.

#include <cstdint>

#include "absl/log/absl_check.h"
#include "server/worker/backend/calls/common.h"
#include "server/worker/backend/cuda/calls/batch_arguments.h"
#include "server/worker/backend/cuda/calls/kernels.h"
#include "server/worker/backend/cuda/calls/recorders.h"

namespace weft::cuda {
namespace {

class SyrkBatch final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    WEFT_ASSIGN_OR_RETURN(kernel_, FindKernel(gpu_, "batches", "syrk_batch", spec_.dtype));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    SyrkBatchArguments syrk = {.a = operands.batch,
                               .c = operands.batch + step_.count,
                               .order = static_cast<int>(spec_.n),
                               .terms = static_cast<int>(spec_.k),
                               .transposed = spec_.trans_a,
                               .upper = spec_.upper};
    for (const int index : {0, 1}) {
      if (factors_on_device()) {
        syrk.factors_at[index] = Factor(operands, index);
      } else {
        syrk.factors[index] = FactorValue(spec_.dtype, Factor(operands, index)).real();
      }
    }
    const int64_t tiles = DivideUp(spec_.n, kSyrkTile);
    return Launch(kernel_, stream, step_.count * tiles * tiles, syrk);
  }

 private:
  CUfunction kernel_ = nullptr;
};

class PotrfBatch final : public CallRecorder {
 public:
  using CallRecorder::CallRecorder;

  absl::Status Prepare() override {
    ABSL_CHECK_LE(spec_.n, kMaxPotrfBatchOrder);
    WEFT_ASSIGN_OR_RETURN(factorise_, FindKernel(gpu_, "batches", "potrf_batch", spec_.dtype));
    WEFT_ASSIGN_OR_RETURN(first_failure_,
                          FindKernel(gpu_, "batches", "first_failure", DType::kI32));
    WEFT_ASSIGN_OR_RETURN(failures_, AllocateOnDevice(gpu_, step_.count * sizeof(int)));
    return absl::OkStatus();
  }

  absl::Status Record(CUstream stream, const Operands& operands) override {
    const PotrfBatchArguments potrf = {.a = operands.batch,
                                       .count = static_cast<int>(step_.count),
                                       .order = static_cast<int>(spec_.n),
                                       .upper = spec_.upper,
                                       .failures = reinterpret_cast<int*>(failures_.get()),
                                       .failure = operands.failure};
    WEFT_RETURN_IF_ERROR(Launch(factorise_, stream, step_.count, potrf));
    return Launch(first_failure_, stream, 1, potrf);
  }

  std::string Explain(int32_t failure) const override { return NotPositiveDefinite(failure); }

 private:
  CUfunction factorise_ = nullptr;
  CUfunction first_failure_ = nullptr;
  DeviceMemory failures_;
};

}  // namespace

std::unique_ptr<CallRecorder> SyrkBatchRecorder(const Gpu& gpu, const CallStep& step) {
  return std::make_unique<SyrkBatch>(gpu, step);
}

std::unique_ptr<CallRecorder> PotrfBatchRecorder(const Gpu& gpu, const CallStep& step) {
  return std::make_unique<PotrfBatch>(gpu, step);
}

}  // namespace weft::cuda
