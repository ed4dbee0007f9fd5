#include "server/backend/cuda/calls/calls.h"

namespace weft::cuda {

absl::StatusOr<std::unique_ptr<Recorder>> MakeRecorder(const Gpu&, const CallStep&) {
  return absl::UnimplementedError("this build has no library calls");
}

absl::StatusOr<std::unique_ptr<Recorder>> MakeRecorder(const Gpu&, const CaptureStep&,
                                                       const KernelCode&) {
  return absl::UnimplementedError("this build has no captures");
}

}  // namespace weft::cuda
