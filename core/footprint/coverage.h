#pragma once

#include <span>

#include "core/footprint/region.h"

namespace weft {

// How many bytes from an operand's start the stores among the regions surely leave no gap in.
int64_t WrittenBytes(std::span<const Region> regions);

}  // namespace weft
