#pragma once

#include "core/graph/place_set.h"
#include "core/plan/plan.h"

namespace weft {

// The devices at which the plan has memory or does work. It runs only in their turns.
inline PlaceSet DevicesOf(const Plan& plan) {
  PlaceSet devices;
  for (const Region& region : plan.regions) devices.Add(region.place);
  for (const Block& block : plan.blocks) {
    for (const Step& step : block.steps) {
      if (!std::holds_alternative<JoinStep>(step.action)) devices.Add(step.place);
    }
  }
  devices.Remove(Place::kHost);
  return devices;
}

}  // namespace weft
