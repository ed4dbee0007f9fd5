#pragma once

#include <map>

#include "absl/status/statusor.h"
#include "server/devices/cuda/gpu.h"

namespace weft::cuda {

// Orders work across several GPUs like one stream, with a stream on each GPU and events between.
class QueueStream {
 public:
  explicit QueueStream(const Gpu& first) : current_(&first) {}

  // Returns a stream whose work follows all work queued so far. The GPU is left current.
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
