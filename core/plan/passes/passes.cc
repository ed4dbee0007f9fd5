#include "core/plan/passes/passes.h"

#include <array>

#include "core/plan/passes/functions.h"

namespace weft {

std::span<const Pass> Passes() {
  static constexpr auto kPasses = std::to_array<Pass>({
      {"fuse"},    // It acts while tasks are lowered, so that temporaries get no memory.
      {"unroll"},  // So do these two.
      {"loops"},
      {.name = "specialise", .specialises = true},
      {.name = "reshape", .specialises = true},
      {.name = "overlap", .specialises = true},
      {.name = "merge", .specialises = true},
      {.name = "tile", .specialises = true},
      {"batch", Batch},
      {"chain", Chain},
      {"prune", PruneEdges, PruneSteps},
  });
  return kPasses;
}

}  // namespace weft
