// Runs several steps at a time on overlapped tiles that are held on the chip. Each step leaves a
// tile's rim out of date, so the tile has a halo that is as deep as all the steps reach.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "core/plan/specialise/draft.h"

namespace weft {

// Drafts launches for as many of the first candidates as can be tiled, or none if that is unlikely
// to pay or they are fewer than `least`. A block reads the rims of its neighbours, so an array goes
// to a spare buffer and back in turn. `spare_of` returns nothing if there is no room for one.
std::vector<Draft> Tile(Candidates candidates, size_t least, const Plan& plan, const Tuning& tuning,
                        absl::FunctionRef<std::optional<BufferId>(BufferId)> spare_of);

}  // namespace weft
