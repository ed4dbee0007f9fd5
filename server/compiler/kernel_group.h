// Divides a graph's kernels into groups, and compiles one chained entry for each group.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "core/graph/graph.h"
#include "server/compiler/cache.h"
#include "server/compiler/ptx/stage.h"
#include "server/compiler/runner.h"
#include "server/protocol/code.h"

namespace weft {

// A kernel that can be a stage on a GPU.
struct ChainableKernel {
  KernelId id{};
  std::string_view key;  // In the cache.
  const StageCode* code = nullptr;
};

struct KernelGroupTools {
  int cuda_architecture = 0;  // 0 if the devices are CPUs, which can chain any kernel.
  CompileRunner& runner;
  FileCache& cache;
  absl::Time deadline;
};

// Adds to `compiled` the facts and entries that chains need. For a GPU it does nothing unless the
// graph has enough small tasks to repay the compilation.
absl::Status AddKernelGroups(const Graph& graph, std::span<const ChainableKernel> chainables,
                             const KernelGroupTools& tools, CompiledGraph& compiled);

}  // namespace weft
