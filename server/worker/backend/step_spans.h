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

// A one-line description of the steps, for traces and profilers.
std::string NameOf(const Plan& plan, std::span<const Step> steps);

// Makes a span of each step, and marks the critical path: the longest chain of dependent steps in
// each run of a block. The steps must have run one at a time and in order.
std::vector<TraceSpan> StepSpans(const Plan& plan, std::span<const StepTiming> timings);

}  // namespace weft
