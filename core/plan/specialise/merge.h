// Each function drafts one launch for as many of the first candidates as its schedule can run.
#pragma once

#include <optional>

#include "core/plan/specialise/draft.h"

namespace weft {

// For candidates that meet only within a thread. Without `reshapes`, they must all have the same
// block, which the launch keeps.
std::optional<Draft> MergeInThreads(Candidates candidates, const Tuning& tuning, bool reshapes);
// For those that have the same grid and block, and meet only within a block.
std::optional<Draft> MergeInBlocks(Candidates candidates, const Tuning& tuning);
// For any that are so small that one block runs them sooner than a launch would start.
std::optional<Draft> MergeInOneBlock(Candidates candidates, const Plan& plan, const Tuning& tuning);

}  // namespace weft
