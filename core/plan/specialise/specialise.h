// Replaces a plan's launches by kernels that are made for it. This is five passes: specialise,
// reshape, overlap, merge and tile.
#pragma once

#include <vector>

#include "core/plan/passes/passes.h"
#include "core/plan/request.h"

namespace weft {

// The request must have a tuning. This runs while each step still has one task.
void Specialise(const PlanRequest& request, const PassContext& context, PlannedJob& job);

// The likeliest to be fastest comes first.
std::vector<Tuning> TuningsToTry(uint32_t multiprocessors, uint32_t shared_bytes);

}  // namespace weft
