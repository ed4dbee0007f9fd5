#pragma once

#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "server/compiler/binary_module.h"
#include "server/compiler/source/mentions.h"
#include "server/compiler/source/source_module.h"

namespace weft {

// A graph's modules, and which of them each kernel needs. The graph must outlive it.
class ModuleSet {
 public:
  struct Precompiled {
    const BinaryModule* module;
    const BinaryModule::Symbol* function;
  };
  using Sources = std::vector<const SourceModule*>;  // In the graph's order.
  using Origin = std::variant<Sources, Precompiled>;

  // Only a module of PTX needs the tools.
  static absl::StatusOr<ModuleSet> Of(const Graph& graph, const CompileTools* tools);

  // The source modules to compile with the kernel, or the precompiled function that it names.
  absl::StatusOr<Origin> OriginOf(const Kernel& kernel, const Mentions& mentions) const;
  const std::vector<SourceModule>& sources() const { return sources_; }

 private:
  // A module that is listed twice, even by two scopes, is there once.
  struct Scope {
    Sources sources;
    std::vector<const BinaryModule*> binaries;
  };

  static Sources Mentioned(const Scope& scope, const Mentions& mentions);
  static absl::StatusOr<Origin> FindKernel(const Scope& scope, const Kernel& kernel);
  static absl::StatusOr<Origin> FindCaptureFunction(const Scope& scope, const Kernel& kernel);

  std::vector<SourceModule> sources_;
  std::vector<BinaryModule> binaries_;
  std::vector<Scope> scopes_;
};

}  // namespace weft
