#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

// Returns the GPUs that were asked for, unless one of them can't serve; with none, all that can.
// NOT_FOUND if the machine has no GPU. It makes no context.
absl::StatusOr<std::vector<int>> ChooseGpus(std::span<const int> asked);

}  // namespace weft
