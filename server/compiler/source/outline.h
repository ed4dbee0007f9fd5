// What a module's source seems to declare, found without compiling it. It decides which modules are
// compiled together; the compiler has the last word on every name.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/compiler/source/declarations.h"

namespace weft {

struct Outline {
  // Functions, types, variables, namespaces and macros; each with the identity of its file.
  absl::flat_hash_map<std::string, size_t> names;
  absl::btree_set<std::string> kernels;  // With their namespaces, and no template arguments.
  absl::flat_hash_set<std::string> macro_made_names;  // Which may be kernels too.
  std::optional<ParsedSource::Position> unclosed_brace;
  bool pastes_kernel_names = false;
  bool has_mutable_variables = false;  // On the device.
  bool has_host_statics = false;       // In the host's functions.
  bool knows_its_location = false;     // By assert, __LINE__ or the like.
};

Outline OutlineOf(std::span<const std::string> files);

// A hash that is the same for a header in all the modules that have it. It leaves out the names of
// the headers that this one includes, since clients choose those for each module.
size_t IdentityOf(std::span<const Token> file);

bool RevealsLocation(std::string_view name);

}  // namespace weft
