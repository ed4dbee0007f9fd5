// Finds each task's accesses from what its kernel really does, and what the kernel must check as it
// runs.
#pragma once

#include "absl/status/status.h"
#include "core/graph/graph.h"

namespace weft {

// Needs the graph's summaries. Gives an access to each operand that has none, and makes an update
// of each write that may read or leave a gap, and of each read that may store. Sets each kernel's
// pointers, and which of a body's names it changes and how far it reaches in them. Refuses a task
// that surely goes outside an operand, or whose indices surely conflict.
absl::Status InferAccesses(Graph& graph);

}  // namespace weft
