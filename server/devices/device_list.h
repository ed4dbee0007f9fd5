#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/protocol/device_facts.h"

namespace weft {

// What --devices names.
struct DeviceChoice {
  bool cuda = false;
  std::vector<int> ordinals;  // Each device's GPU, or 0 for a cpu device. Empty means all GPUs.
};

absl::StatusOr<DeviceChoice> ParseDevices(std::string_view list);

// What weftd's children are given as --gpus. It is empty for devices on the CPU.
std::string KnownGpuList(std::span<const DeviceFacts> devices);
absl::StatusOr<std::vector<KnownGpu>> ParseKnownGpus(std::string_view list);

// "cuda:0,cuda:0" or "cpu,cpu".
std::string DeviceList(std::span<const DeviceFacts> devices);

}  // namespace weft
