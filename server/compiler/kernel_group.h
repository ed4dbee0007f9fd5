// Divides a graph's kernels into groups, and compiles one chained entry for each group.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "core/graph/graph.h"
#include "server/compiler/cache.h"
#include "server/compiler/runner.h"
#include "server/protocol/code.h"
#include "server/protocol/compiler_messages.h"

namespace weft {

// A kernel that can be a stage on a GPU.
struct ChainableKernel {
  KernelId id{};
  std::string_view key;  // In the cache.
  const StageCode* code = nullptr;
};

// Adds to `compiled` the facts and entries that chains need. CPUs can chain any kernel. For a GPU
// it does nothing unless the graph has enough small tasks to repay the compilation.
absl::Status AddKernelGroups(const Graph& graph, std::span<const ChainableKernel> chainables,
                             const CompileTools& tools, CompiledGraph& compiled);

}  // namespace weft
