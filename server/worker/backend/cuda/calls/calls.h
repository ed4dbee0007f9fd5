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

// Records one step of one execution queue, and owns the step's workspace. It must outlive the
// graphs made from its recordings. Those graphs never run at the same time, though an earlier one
// may be running during Record.
//
// Every call comes from the worker's thread with the GPU current. The caller names the task in
// errors.
class Recorder {
 public:
  struct Operands {
    CallAddresses call;          // For a CallStep.
    std::string_view arguments;  // For a CaptureStep, with its patches filled in.
    // If the call may fail, a word of device memory. A nonzero value left there fails the job.
    int32_t* failure = nullptr;
    // For a step of several calls, a device array of addresses: every call's first operand, then
    // every call's second, and so on. The recorded work reads the array when it runs.
    void* const* batch = nullptr;
  };

  virtual ~Recorder() = default;

  // The stream is capturing, in relaxed mode, and this is called again when the operands change.
  // For a step that RunsAlone it isn't, and this is called for each run.
  virtual absl::Status Record(CUstream stream, const Operands& operands) = 0;

  // What a nonzero value in the failure word means.
  virtual std::string Explain(int32_t /*failure*/) const { return ""; }
};

// Call these while no stream is capturing. Their arguments must outlive the recorder.
absl::StatusOr<std::unique_ptr<Recorder>> MakeRecorder(const Gpu& gpu, const CallStep& step);
absl::StatusOr<std::unique_ptr<Recorder>> MakeRecorder(const Gpu& gpu, const CaptureStep& step,
                                                       const KernelCode& code);

}  // namespace weft::cuda
