// Library calls and captured functions, as work to record on a capturing stream.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/plan/plan.h"
#include "server/devices/cuda/gpu.h"
#include "server/protocol/code.h"
#include "server/worker/backend/call_addresses.h"

namespace weft::cuda {

// One step of one execution queue, with the workspace that it needs. It outlives the graphs made of
// what it records, and those never run at the same time, though an earlier one may be running
// during Record.
//
// Every call comes from the worker's thread with the GPU current. The caller names the task in
// errors.
class Recorder {
 public:
  struct Operands {
    CallAddresses call;          // For a CallStep.
    std::string_view arguments;  // For a CaptureStep, with its patches filled in.
    // If MayFail(), device memory. What the step leaves there is 0 or else fails the job.
    int32_t* failure = nullptr;
    // For a step of several calls, device memory: all their first operands' addresses, then all
    // their second ones', and so on. What is recorded reads them when it runs.
    void* const* batch = nullptr;
  };

  virtual ~Recorder() = default;

  // The stream is capturing, in relaxed mode. This is called again when the operands change.
  virtual absl::Status Record(CUstream stream, const Operands& operands) = 0;

  // Whether it needs a failure word, and what a nonzero one means.
  virtual bool MayFail() const { return false; }
  virtual std::string Explain(int32_t /*failure*/) const { return ""; }
};

// Nothing is capturing during these. Their arguments outlive the recorder.
absl::StatusOr<std::unique_ptr<Recorder>> MakeRecorder(const Gpu& gpu, const CallStep& step);
absl::StatusOr<std::unique_ptr<Recorder>> MakeRecorder(const Gpu& gpu, const CaptureStep& step,
                                                       const KernelCode& code);

}  // namespace weft::cuda
