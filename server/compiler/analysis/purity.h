#pragma once

#include <string>

#include "server/compiler/analysis/call_graph.h"
#include "server/compiler/analysis/loops.h"

namespace weft::ptx {

// Whether the kernel uses a variable of its module that outlives a launch.
bool UsesVariables(const Closure& kernel, bool counts_constants = true);

// Says why a for_each's probe isn't simple, as in "has a loop". Empty if it is: short,
// straight-line code that does nothing but compute with its operands.
std::string ObjectionTo(const Closure& probe, const ControlFlow& flow, const Loops& loops);

}  // namespace weft::ptx
