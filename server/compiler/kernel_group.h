// Sorts a graph's kernels into families, and compiles each family's chained entry.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/graph/graph.h"
#include "server/compiler/cache.h"
#include "server/protocol/code.h"
#include "server/compiler/ptx/stage.h"
#include "server/compiler/runner.h"

namespace weft {

// A kernel that can be a link on a GPU.
struct Linkable {
  KernelId id{};
  std::string_view key;  // In the cache.
  const LinkCode* code = nullptr;
};

struct FamilyTools {
  int cuda_architecture = 0;  // With 0 the devices are cpus, which run any kernel as a link.
  CompileRunner& runner;
  FileCache& cache;
  absl::Time deadline;
};

// Sets the facts and the entries that chains need, if the graph has enough small tasks to be worth
// that.
absl::Status AddFamilies(const Graph& graph, std::span<const Linkable> linkables,
                         const FamilyTools& tools, CompiledGraph& compiled);

}  // namespace weft
