#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

// What --devices names.
struct DeviceChoice {
  bool cuda = false;
  std::vector<int> ordinals;  // Each device's GPU, or 0 for a cpu device. Empty means all GPUs.
};

absl::StatusOr<DeviceChoice> ParseDevices(std::string_view list);

}  // namespace weft
