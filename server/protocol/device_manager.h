// The messages between weftd and the device manager. The device manager sends one answer on its own
// when it starts, which lists the devices.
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

// Allocates a slab on a GPU. The answer carries the slab's descriptor.
struct MakeSlab {
  Place place{};
  uint64_t bytes = 0;
};

// Carries a slab's descriptor, for use by the next Copy only. It is not answered.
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
  std::vector<DeviceFacts> devices;  // Only in the first answer.
  std::vector<DeviceSurvey> surveys;
};

using ChannelToDeviceManager = Channel<ToDeviceManager, DeviceManagerAnswer>;
using DeviceManagerChannel = Channel<DeviceManagerAnswer, ToDeviceManager>;

}  // namespace weft
