// Makes a kernel test its accesses to global memory against its operands, as core/graph/checks.h
// describes. An access is tested against the operands that its address may come from. If the
// address may have come through memory or a call, those are all that escape.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/graph/kernel.h"
#include "server/compiler/analysis/call_graph.h"

namespace weft::ptx {

// Gives the entry its last parameter, and calls ReportFailures. `original` is the kernel that it is
// a copy of. Returns checked copies of the functions that it now calls, whose names start with the
// entry's. The entry's names must be bound, and aren't afterwards.
std::vector<Function> AddChecks(Function& entry, const Closure& original,
                                std::span<const Pointer> pointers, bool module_allocates);

}  // namespace weft::ptx
