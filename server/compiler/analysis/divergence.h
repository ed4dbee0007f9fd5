// Finds the code that only some of a block's threads may come to, or that they may run different
// numbers of times.
#pragma once

#include <vector>

#include "server/compiler/analysis/control_flow.h"
#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// For each basic block of a verified entry. It errs towards true.
std::vector<bool> DivergentBlocks(const Function& entry, const ControlFlow& flow);

}  // namespace weft::ptx
