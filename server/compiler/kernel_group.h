// Sorts a graph's kernels into kernel groups, and compiles each kernel group's chained entry.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/graph/graph.h"
#include "server/compiler/cache.h"
#include "server/compiler/ptx/stage.h"
#include "server/compiler/runner.h"
#include "server/protocol/code.h"

namespace weft {

// A kernel that can be a stage on a GPU.
struct Linkable {
  KernelId id{};
  std::string_view key;  // In the cache.
  const StageCode* code = nullptr;
};

struct KernelGroupTools {
  int cuda_architecture = 0;  // With 0 the devices are cpus, which run any kernel as a stage.
  CompileRunner& runner;
  FileCache& cache;
  absl::Time deadline;
};

// Sets the facts and the entries that chains need, if the graph has enough small tasks to be worth
// that.
absl::Status AddKernelGroups(const Graph& graph, std::span<const Linkable> linkables,
                             const KernelGroupTools& tools, CompiledGraph& compiled);

}  // namespace weft
