#pragma once

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "core/plan/plan.h"
#include "server/protocol/trace_span.h"

namespace weft {

// When one step of a traced job ran.
struct StepTiming {
  BlockId block{};
  StepId step{};
  std::chrono::nanoseconds begin{};  // Of the steady clock.
  std::chrono::nanoseconds end{};
};

// What some steps are for, in a line.
std::string NameOf(const Plan& plan, std::span<const Step> steps);

// Names the steps, which ran one at a time and in order, and marks the longest chain of each run of
// a block. Blocks follow each other, so those chains together are the job's critical path.
std::vector<TraceSpan> StepSpans(const Plan& plan, std::span<const StepTiming> timings);

}  // namespace weft
