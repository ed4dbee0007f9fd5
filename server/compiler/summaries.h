// Has weft-compile read the summaries of a module's kernels from its PTX.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/compiler/runner.h"
#include "server/protocol/compiler_messages.h"

namespace weft {

// Returns one for each request.
absl::StatusOr<std::vector<Reading>> ReadSummaries(std::string_view ptx,
                                                   const std::vector<SummaryRequest>& requests,
                                                   const CompileTools& tools);

}  // namespace weft
