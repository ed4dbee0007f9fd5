// Makes a kernel's batched entry, which runs many launches as one. core/graph/kernel.h has the
// layout of its table.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/compiler/analysis/call_graph.h"
#include "server/protocol/compiler_messages.h"

namespace weft::ptx {

struct BatchedEntry {
  std::string definitions;             // The entry, after the functions and variables that it uses.
  std::vector<std::string> externals;  // Declarations that all the entries of a file share.
};

// The entry's name is BatchedName(request.prefix).
absl::StatusOr<BatchedEntry> MakeBatchedEntry(const Closure& kernel, const VariantRequest& request);

}  // namespace weft::ptx
