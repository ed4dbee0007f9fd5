#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

// What --devices names.
struct DeviceChoice {
  bool cuda = false;
  std::vector<int> ordinals;  // For each device, its GPU; 0 for a cpu device. None is every GPU.
};

absl::StatusOr<DeviceChoice> ParseDevices(std::string_view list);

}  // namespace weft
