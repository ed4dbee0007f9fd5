#pragma once

#include <span>

#include "core/graph/kernel.h"
#include "core/graph/summary.h"

namespace weft {

// Sets the kind and the reach of a body's names from its summaries, none of which is opaque. What
// this finds holds for every task of the kernel.
void ReadNames(std::span<const Summary> summaries, ForEachKernel& kernel);

}  // namespace weft
