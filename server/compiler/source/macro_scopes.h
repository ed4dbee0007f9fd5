// Keeps each module's macros to itself when several modules are compiled as one text. The tasks'
// code sees only the macros that it uses, so no others can change the code that Weft generates.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/status/statusor.h"
#include "server/compiler/source/declarations.h"
#include "server/compiler/source/source_module.h"

namespace weft {

// Directives to put around the modules, and in them. NVRTC has no `#pragma push_macro`, so a macro
// that the tasks use is undefined with the rest, and defined again after the last module.
struct MacroScopes {
  struct Scope {
    std::string before;
    std::string after;
    // What follows a #define, by its file and line. It records that this definition is in force.
    absl::btree_map<std::pair<size_t, uint32_t>, std::string> marks;
  };

  std::vector<Scope> modules;
  std::string before_tasks;
};

// `roots` are the words that the tasks use. Fails if those lead to a macro that two modules define
// differently, or if a header that two modules share would mean something else in each.
absl::StatusOr<MacroScopes> ScopeMacros(std::span<const SourceModule* const> modules,
                                        std::span<const ParsedSource* const> parsed,
                                        const absl::btree_set<std::string>& roots);

// Whether a header is read only once, however often it is included.
bool IsGuarded(std::span<const Token> header);

}  // namespace weft
