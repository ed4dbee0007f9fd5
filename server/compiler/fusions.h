#pragma once

#include "core/graph/graph.h"
#include "server/compiler/module_set.h"

namespace weft {

// Readies a checked graph for the fuse pass, before it is compiled: marks its simple kernels, lists
// the runs of tasks that could be one launch, and adds a kernel for each kind of run. Whether a run
// is one launch is up to each job's plan. Takes time in proportion to the graph.
void FindFusions(const ModuleSet& modules, Graph& graph);

}  // namespace weft
