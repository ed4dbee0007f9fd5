#pragma once

#include <span>
#include <string_view>

#include "core/graph/kernel.h"
#include "core/plan/plan.h"

namespace weft {

using Facts = IdVector<KernelId, KernelFacts>;

// A pass changes how long a plan takes, and nothing else.
struct Pass {
  std::string_view name;
  Plan (*apply)(Plan plan, const Facts& facts);
};

// In the order in which they run.
std::span<const Pass> Passes();

// Independent small launches of the same code, block and shared memory become one.
Plan Batch(Plan plan, const Facts& facts);
// Edges that others imply go, and so do joins that save no edges.
Plan Prune(Plan plan, const Facts& facts);

}  // namespace weft
