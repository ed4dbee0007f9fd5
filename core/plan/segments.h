// Cuts a plan's program into segments, each of which becomes one CUDA graph.
#pragma once

#include <cstdint>
#include <span>

#include "core/plan/plan.h"

namespace weft {

// The instructions of one loop or branch.
struct ControlSpan {
  uint32_t begin = 0;
  uint32_t end = 0;
};

// Whether one device can run the loop or branch with no help from the host.
bool CanDrive(const Plan& plan, ControlSpan control);

// Sets plan.segments, making each as long as it can be. Outer controls come before inner ones.
void CutIntoSegments(Plan& plan, std::span<const ControlSpan> controls);

}  // namespace weft
