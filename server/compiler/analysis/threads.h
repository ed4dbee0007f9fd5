// Finds how a kernel's threads depend on each other, and on their launch.
#pragma once

#include <cstdint>

#include "core/graph/summary.h"
#include "server/compiler/analysis/call_graph.h"
#include "server/compiler/analysis/control_flow.h"

namespace weft::ptx {

// Whether a block may go on to other code after the kernel.
bool MayGoOn(const Closure& kernel, const ControlFlow& flow);

// The static ones, with room to align them.
uint64_t SharedBytesOf(const Closure& kernel);

// It leaves `can_be_lifted` false.
Threads DescribeThreads(const Closure& kernel, const ControlFlow& flow);

}  // namespace weft::ptx
