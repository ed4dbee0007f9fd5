// The Recorder of each library routine.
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

// The step's result must not be empty. A product of no terms needs EmptyProductRecorder.
std::unique_ptr<CallRecorder> BlasRecorder(const Gpu& gpu, const CallStep& step);
std::unique_ptr<CallRecorder> PotrfRecorder(const Gpu& gpu, const CallStep& step);
std::unique_ptr<CallRecorder> SyrkBatchRecorder(const Gpu& gpu, const CallStep& step);
std::unique_ptr<CallRecorder> PotrfBatchRecorder(const Gpu& gpu, const CallStep& step);
std::unique_ptr<CallRecorder> FftRecorder(const Gpu& gpu, const CallStep& step);
std::unique_ptr<CallRecorder> SpmvRecorder(const Gpu& gpu, const CallStep& step);
std::unique_ptr<CallRecorder> SortRecorder(const Gpu& gpu, const CallStep& step);
std::unique_ptr<CallRecorder> ScanRecorder(const Gpu& gpu, const CallStep& step);
std::unique_ptr<CallRecorder> EmptyProductRecorder(const Gpu& gpu, const CallStep& step);

}  // namespace weft::cuda
