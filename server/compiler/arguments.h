#pragma once

#include "absl/status/status.h"
#include "server/compiler/compilation.h"

namespace weft {

// Checks each kernel task's arguments against its function's parameters, and gives those that have
// no type the parameter's. A number is converted here. Any other value that needs it is converted
// by the kernel's entry. The graph must have its summaries.
absl::Status BindArguments(const Readings& readings, Graph& graph);

}  // namespace weft
