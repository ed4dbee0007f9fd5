#pragma once

#include <utility>
#include <vector>

#include "core/plan/lower/planning.h"

namespace weft {

// Chooses the pieces that a staged job keeps on their devices for all the passes of a loop, within
// planning.job.kept_share of each device's memory. A loop goes through its data in a cycle, and for
// that no rule of eviction beats keeping a fixed part.
std::vector<std::pair<PieceId, Place>> PiecesToKeep(const Planning& planning, TaskId loop);

}  // namespace weft
