// What weftd and the keeper say to each other. The keeper's first Answer is unasked.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "server/protocol/message_channel.h"
#include "core/graph/place.h"
#include "server/protocol/device_facts.h"
#include "server/protocol/survey.h"

namespace weft {
namespace to_keeper {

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

}  // namespace to_keeper

using ToKeeper =
    std::variant<to_keeper::MakeSlab, to_keeper::LendSlab, to_keeper::Copy, SurveyRequest>;

struct KeeperAnswer {
  int32_t code = 0;  // An absl::StatusCode.
  std::string message;
  std::vector<DeviceFacts> devices;  // In the first.
  std::vector<DeviceSurvey> surveys;
};

using ChannelToKeeper = Channel<ToKeeper, KeeperAnswer>;
using KeeperChannel = Channel<KeeperAnswer, ToKeeper>;

}  // namespace weft
