#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/graph/graph.h"
#include "core/plan/specialised_kernel.h"
#include "server/protocol/code.h"

namespace weft {

struct CompilerOptions {
  std::filesystem::path program;  // weft-compile
  std::filesystem::path cache_directory;
  int cuda_architecture = 0;  // 90 for an H100; 0 when the devices are cpus.
  uint64_t cache_bytes = uint64_t{1} << 30;
  absl::Duration time_limit = absl::Minutes(5);  // For each process.
};

// Compiles graphs' kernels in short-lived processes, behind a cache keyed by content. Thread-safe.
class Compiler {
 public:
  explicit Compiler(CompilerOptions options);
  ~Compiler();

  // Reads the kernels, completes the graph from what they do, and compiles them. The graph gets its
  // tasks' accesses and arguments' types, its kernels' checks, and its fusions.
  //
  // Blocks until done. Errors point at the user's own file and line; DEADLINE_EXCEEDED means that
  // there was still something to compile at `deadline`.
  absl::StatusOr<CompiledGraph> Compile(Graph& graph, absl::Time deadline = absl::InfiniteFuture());

  // Compiles the specialised kernels of a plan for a graph that Compile has completed. The result
  // has only their code and their files.
  absl::StatusOr<CompiledGraph> Specialise(const Graph& graph, const CompiledGraph& compiled,
                                           std::span<const SpecialisedKernel> kernels,
                                           absl::Time deadline = absl::InfiniteFuture());
  // A digest of all that the result of Specialise depends on.
  static std::string NameOf(const CompiledGraph& compiled,
                            std::span<const SpecialisedKernel> kernels);
  // Keeps a short text in the cache, for this kind of device. Recall returns "" if it has none.
  void Remember(std::string_view key, std::string_view text);
  std::string Recall(std::string_view key);

  // See FileCache::Shrink.
  uint64_t ShrinkCache(uint64_t bytes);

  // Ends the running compiler processes. Compilations fail with UNAVAILABLE from then on.
  void Stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
