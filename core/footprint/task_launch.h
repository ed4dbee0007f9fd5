#pragma once

#include "core/footprint/cases.h"
#include "core/graph/graph.h"

namespace weft {

// Describes a for_each or kernel task, reusing the memory of `launch`. Returns false if the task
// has no thread to run.
bool DescribeLaunch(const Graph& graph, const Task& task, LoopCounts loops, Launch& launch);

// Whether Weft knows nothing of what the kernel does.
bool IsOpaque(const Graph& graph, KernelId kernel);

}  // namespace weft
