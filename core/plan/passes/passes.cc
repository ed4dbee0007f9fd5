#include "core/plan/passes/passes.h"

#include <array>

namespace weft {

std::span<const Pass> Passes() {
  static constexpr auto kPasses = std::to_array<Pass>({{"batch", Batch}, {"prune", Prune}});
  return kPasses;
}

}  // namespace weft
