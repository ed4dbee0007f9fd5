#pragma once

#include <span>

#include "core/footprint/footprint.h"
#include "core/footprint/region.h"

namespace weft {

// Finds where different indices of a for_each meet in one operand, and sets the footprint's
// `sharing` and `conflict`.
void FindConflicts(std::span<const Region> regions, uint32_t rank, Footprint& footprint);

}  // namespace weft
