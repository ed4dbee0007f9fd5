#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "server/devices/cuda/gpu.h"
#include "server/worker/backend/cuda/queue_stream.h"

namespace weft::cuda {

// An execution queue's device memory on one GPU. Write changes a host image, and Upload copies the
// changes in stream order, so a launch that is already queued sees the old bytes. An upload may
// also overwrite nearby bytes, so what a kernel stores here lasts only until its graph ends.
class Tables {
 public:
  explicit Tables(const Gpu& gpu) : gpu_(gpu) {}

  // Returns the offset of zeroed bytes. All calls come before Allocate.
  uint64_t Reserve(uint64_t bytes);
  absl::Status Allocate();

  char* AddressOf(uint64_t offset) const { return memory_.get() + offset; }
  void Write(uint64_t offset, std::string_view bytes);
  absl::Status Upload(QueueStream& stream);

 private:
  const Gpu& gpu_;
  DeviceMemory memory_;
  std::string image_;
  std::vector<std::pair<uint64_t, uint64_t>> stale_;  // Ranges of image_ to upload.
};

}  // namespace weft::cuda
