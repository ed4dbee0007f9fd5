// A for_each or kernel task, as core/footprint sees it.
#pragma once

#include <string_view>

#include "core/footprint/cases.h"
#include "core/graph/graph.h"

namespace weft {

// Returns false if the task runs nothing. `launch` is overwritten, so that its memory is reused.
// With a run's `parameters`, it describes only that run.
bool DescribeLaunch(const Graph& graph, const Task& task, LoopCounts loops, Launch& launch,
                    std::string_view parameters = "");

// Appends to Launch::converted.
void ListConverted(const GlobalKernel& kernel, std::vector<uint32_t>& converted);

// Whether Weft knows nothing of what the kernel does.
bool IsOpaque(const Graph& graph, KernelId kernel);

}  // namespace weft
