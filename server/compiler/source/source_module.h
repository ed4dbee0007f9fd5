#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/graph/kernel.h"
#include "server/compiler/source/flags.h"
#include "server/compiler/source/outline.h"

namespace weft {

// A module of CUDA C++, with what is needed to choose it and to find its code in the cache.
struct SourceModule {
  static absl::StatusOr<SourceModule> From(const Module& module, ModuleId id);

  bool needs_nvcc;
  bool is_unchecked = false;
  ModuleOptions options;
  // Of each header, then of the directives that its options make, and last of its own source.
  std::vector<std::string> texts;
  std::vector<Location> locations;
  absl::flat_hash_map<std::string, size_t> headers;  // The position of each, by its name.
  std::vector<std::string> names;
  Outline outline;
  std::string digest;

  const Location& location() const { return locations.back(); }
  size_t defines_file() const { return texts.size() - 2; }
  size_t main_file() const { return texts.size() - 1; }
  // Returns the module's own header that a token of the file `from` includes, if there is one.
  std::optional<size_t> Resolve(const Token& token, size_t from) const;
};

}  // namespace weft
