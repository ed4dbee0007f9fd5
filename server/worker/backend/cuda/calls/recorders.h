// What the GPU's library routines are written with.
#pragma once

#include <memory>

#include "server/worker/backend/cuda/calls/calls.h"

namespace weft::cuda {

class CallRecorder : public Recorder {
 public:
  CallRecorder(const Gpu& gpu, const CallStep& step) : gpu_(gpu), step_(step), spec_(step.spec) {}

  // Allocates what Record needs. It is called once, while no stream is capturing.
  virtual absl::Status Prepare() { return absl::OkStatus(); }

 protected:
  bool factors_on_device() const { return !step_.factor_buffers.empty(); }

  // Where alpha (0) or beta (1) is.
  const void* Factor(const Operands& operands, int index) const {
    return factors_on_device() ? operands.call.factors[index]
                               : step_.constant_factors[index].data();
  }

  const Gpu& gpu_;
  const CallStep& step_;
  const CallSpec& spec_;
};

// Defining one of these adds a routine. Only a move is ever given a step with nothing to write.
struct Routine {
  using Make = std::unique_ptr<CallRecorder>(const Gpu&, const CallStep&);

  Routine(std::string_view name, Make* make);
};

template <typename Kind>
std::unique_ptr<CallRecorder> Make(const Gpu& gpu, const CallStep& step) {
  return std::make_unique<Kind>(gpu, step);
}

// What routines in other files fall back on.
std::unique_ptr<CallRecorder> SyrkBatchRecorder(const Gpu& gpu, const CallStep& step);
std::unique_ptr<CallRecorder> PotrfBatchRecorder(const Gpu& gpu, const CallStep& step);
std::unique_ptr<CallRecorder> EmptyProductRecorder(const Gpu& gpu, const CallStep& step);

inline absl::Status Copy(CUstream stream, const void* from, void* to, uint64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  return WEFT_CU(cuMemcpyAsync, DevicePointer(to), DevicePointer(from), bytes, stream);
}

}  // namespace weft::cuda
