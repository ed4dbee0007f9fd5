#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/kernel.h"
#include "server/compiler/runner.h"

namespace weft {

// The symbols of a precompiled module: PTX, a cubin or a library. The Module must outlive this.
struct BinaryModule {
  struct Symbol {
    std::string name;
    std::string cpp_name;  // Demangled, with no result, parameters or spaces.
    uint64_t bytes = 0;
  };

  // Only a module of PTX needs the tools.
  static absl::StatusOr<BinaryModule> From(const Module& module, const CompileTools* tools);

  // Returns the symbols that a user's `name` could mean.
  static std::vector<const Symbol*> Find(const std::vector<Symbol>& symbols, std::string_view name);

  const Module* module;
  std::string file_name;     // In the cache.
  std::string_view content;  // The module's own, or else `pinned_ptx`.
  std::shared_ptr<const std::string> pinned_ptx;
  std::vector<Symbol> functions;  // Kernels, or a library's exports.
  std::vector<Symbol> variables;
};

}  // namespace weft
