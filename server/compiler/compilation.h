// Takes a graph's kernels through the cache, and has those that are missing compiled in units.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "server/compiler/module_set.h"
#include "server/compiler/record.h"
#include "server/compiler/runner.h"

namespace weft {

// For each kernel, a record from each kind of place that it is compiled for. They have summaries
// and signatures. Only a for_each and a __global__ function that isn't in a cubin have any.
using Readings = IdVector<KernelId, std::vector<KernelRecord>>;

absl::StatusOr<Readings> ReadKernels(const Graph& graph, const ModuleSet& modules,
                                     const CompileTools& tools);
absl::StatusOr<CompiledGraph> BuildKernels(const Graph& graph, const ModuleSet& modules,
                                           const CompileTools& tools);

// A copy of the kernel in which all pointers are checked, or none.
Kernel WithChecks(Kernel kernel, bool is_checked);

}  // namespace weft
