#pragma once

#include <map>

#include "absl/status/statusor.h"
#include "server/devices/cuda/gpu.h"

namespace weft::cuda {

// One order of work over any number of GPUs: a stream on each, joined by events where it crosses.
class QueueStream {
 public:
  explicit QueueStream(const Gpu& first) : current_(&first) {}

  // What is queued on the result comes after all that was queued before. The GPU is left current.
  absl::StatusOr<CUstream> On(const Gpu& gpu);
  absl::StatusOr<CUstream> Anywhere() { return On(*current_); }

  absl::Status WaitFor(QueueStream& other);
  absl::Status Check();

 private:
  struct GpuStream {
    Owned<CUstream> stream;
    Owned<CUevent> event;
  };

  absl::StatusOr<CUevent> RecordEnd();

  const Gpu* current_;
  std::map<const Gpu*, GpuStream> streams_;
};

}  // namespace weft::cuda
