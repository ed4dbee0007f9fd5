// Corrects the accesses that tasks declare by what their kernels really do.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "core/graph/graph.h"
#include "core/graph/summary.h"

namespace weft {

// A kernel has a summary for each kind of place that it is compiled for. With none it is opaque.
using Summaries = IdVector<KernelId, std::vector<Summary>>;

// Makes an update of each write that may read or leave a gap, and of each read that may store.
// Refuses a task that surely goes outside an operand.
absl::Status CorrectAccesses(Graph& graph, const Summaries& summaries);

}  // namespace weft
