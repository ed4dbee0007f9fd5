#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

// Returns `asked`, or an error if one of those GPUs is unsuitable. If `asked` is empty, returns all
// suitable GPUs. NOT_FOUND means that the machine has no GPU. It creates no CUDA context.
absl::StatusOr<std::vector<int>> ChooseGpus(std::span<const int> asked);

}  // namespace weft
