#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/protocol/device_manager.h"

namespace weft {

// What the device manager process does with memory, implemented for CPUs and for GPUs.
class DeviceMemories {
 public:
  struct LentSlab {
    Place place;
    uint64_t bytes;
    UniqueFd fd;
  };

  virtual ~DeviceMemories() = default;

  virtual std::vector<DeviceFacts> Facts() const = 0;
  virtual absl::StatusOr<UniqueFd> MakeSlab(Place device, uint64_t bytes) = 0;
  // The caller has checked that the ranges lie within their slabs.
  virtual absl::Status Copy(std::span<const LentSlab> slabs,
                            std::span<const to_device_manager::Copy::Range> ranges) = 0;
  virtual std::vector<DeviceSurvey> Survey(const SurveyRequest& request) = 0;
};

std::unique_ptr<DeviceMemories> OpenCpuMemories(int count);
// Opens every GPU if `ordinals` is empty. NOT_FOUND means that the machine has none.
absl::StatusOr<std::unique_ptr<DeviceMemories>> OpenGpuMemories(std::vector<int> ordinals);
// For a device manager that takes the place of another.
absl::StatusOr<std::unique_ptr<DeviceMemories>> ReopenGpuMemories(std::span<const KnownGpu> known);

}  // namespace weft
