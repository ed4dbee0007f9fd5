// Finds the pairs of GPUs that can copy to each other directly.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/devices/cuda/gpu.h"

namespace weft {

// Returns KnownGpu::peers for each device, given each device's GPU. The driver's word isn't enough:
// a GPU may have a limit on its peers, and an IOMMU can corrupt their copies without an error. So
// every pair is tested, while the pairs that have passed stay connected.
absl::StatusOr<std::vector<uint32_t>> FindPeers(std::span<const std::shared_ptr<cuda::Gpu>> gpus);

}  // namespace weft
