// The cost model: rough times for an H100, which placement, the passes and the worker all use.
#pragma once

#include <cstdint>

#include "core/graph/graph.h"
#include "core/plan/plan.h"

namespace weft {

// Placement takes a task to cost a launch, its arithmetic, an access to each piece that it uses,
// and a transfer of each piece that is elsewhere.
constexpr double kLaunchMicroseconds = 1;
double ArithmeticMicroseconds(const Task& task);
double AccessMicroseconds(uint64_t bytes);
double TransferMicroseconds(uint64_t bytes);

// The blocks of a launch or, if it has rows, of one row.
uint64_t BlocksOf(const LaunchStep& launch);

// A step is *small* if starting it takes about as long as doing it, or if it leaves most of the GPU
// idle. Only small steps merge.
bool IsSmall(const LaunchStep& launch);
bool IsSmall(const CallSpec& call);
bool IsSmall(const Rows& moved);

// Whether a small launch moves so little data that it is likely to end within microseconds.
bool IsBrief(const Plan& plan, const Step& launch, const KernelFacts& kernel);

// How long a run spends in its launches, erring on the short side. A loop whose count isn't in the
// plan counts as one pass.
double LaunchMicroseconds(const Plan& plan);

// How long each step must wait for large steps, in ticks of a few launches' time. Merging two steps
// with different ready times would delay the earlier one, and whatever follows it.
IdVector<StepId, uint32_t> ReadyTimes(const Plan& plan, const Block& block);

// Which steps should get the GPU first. A step on the block's longest path is kMostUrgent, and the
// more slack a step has, the lower its urgency. The result is empty if no long step has slack.
constexpr uint8_t kMostUrgent = 5;
IdVector<StepId, uint8_t> Urgencies(const Plan& plan, const Block& block);

}  // namespace weft
