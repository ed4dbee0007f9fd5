// What weftd and the device manager say to each other. The device manager's first Answer is
// unasked.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "core/graph/place.h"
#include "server/protocol/device_facts.h"
#include "server/protocol/message_channel.h"
#include "server/protocol/survey.h"

namespace weft {
namespace to_device_manager {

// On a GPU. The answer comes with its descriptor.
struct MakeSlab {
  Place place{};
  uint64_t bytes = 0;
};

// Comes with the slab's descriptor, is not answered, and holds for the next Copy.
struct LendSlab {
  Place place{};
  uint64_t bytes = 0;
};

struct Copy {
  struct Range {
    uint32_t from_slab = 0;  // Slabs are numbered in the order lent.
    uint32_t to_slab = 0;
    uint64_t from_offset = 0;
    uint64_t to_offset = 0;
    uint64_t bytes = 0;
  };
  std::vector<Range> ranges;
};

}  // namespace to_device_manager

using ToDeviceManager = std::variant<to_device_manager::MakeSlab, to_device_manager::LendSlab,
                                     to_device_manager::Copy, SurveyRequest>;

struct DeviceManagerAnswer {
  int32_t code = 0;  // An absl::StatusCode.
  std::string message;
  std::vector<DeviceFacts> devices;  // In the first.
  std::vector<DeviceSurvey> surveys;
};

using ChannelToDeviceManager = Channel<ToDeviceManager, DeviceManagerAnswer>;
using DeviceManagerChannel = Channel<DeviceManagerAnswer, ToDeviceManager>;

}  // namespace weft
