#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/kernel.h"
#include "server/compiler/source/flags.h"
#include "server/compiler/source/outline.h"

namespace weft {

// A module of CUDA C++, with what is needed to choose it and to find its code in the cache.
struct SourceModule {
  static absl::StatusOr<SourceModule> From(const Module& module, ModuleId id);

  bool needs_nvcc;
  ModuleOptions options;
  // Of each header, and last of the module's own source.
  std::vector<std::string> names;
  std::vector<std::string> texts;
  std::vector<Location> locations;
  Outline outline;
  std::string digest;

  const Location& location() const { return locations.back(); }
};

}  // namespace weft
