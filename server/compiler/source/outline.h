// What a module's source seems to declare, found without compiling it. It decides which modules are
// compiled together; the compiler has the last word on every name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace weft {

struct Outline {
  // Functions, types, variables, namespaces and macros; each with a hash of the file that has it.
  absl::flat_hash_map<std::string, size_t> names;
  absl::btree_set<std::string> kernels;  // With their namespaces, and no template arguments.
  absl::flat_hash_set<std::string> macro_made_names;  // Which may be kernels too.
  // A brace that its file never closes, and that would swallow the code after it.
  struct Position {
    size_t file;
    uint32_t line;  // From 0.
  };
  std::optional<Position> unclosed_brace;
  bool pastes_kernel_names = false;
  bool has_mutable_variables = false;
  bool has_host_code = false;       // A main or a <<<launch>>>.
  bool knows_its_location = false;  // By assert, __LINE__ or the like.
};

Outline OutlineOf(std::span<const std::string> files);

bool RevealsLocation(std::string_view name);

}  // namespace weft
