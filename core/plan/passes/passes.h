// The list of optimisation passes over a finished plan.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/graph/kernel.h"
#include "core/plan/plan.h"
#include "core/plan/request.h"

namespace weft {

using Facts = IdVector<KernelId, KernelFacts>;

struct PassContext {
  const Facts& facts;
  std::span<const RegionId> scratch;       // Nobody reads these once the job has ended.
  std::vector<PassNote>* notes = nullptr;  // Null unless the plan is to be explained.
};

// A pass changes how long a plan takes, and nothing else.
struct Pass {
  using Function = void (*)(Plan& plan, const PassContext& context);

  std::string_view name;
  Function apply = nullptr;
  // An optional part that runs before any pass is applied, while each step still has one task.
  Function prepare = nullptr;
  bool specialises = false;  // It is a part of core/plan/specialise.
};

// In the order in which they run.
std::span<const Pass> Passes();

}  // namespace weft
