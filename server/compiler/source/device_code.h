// Cuts a unit's modules down to the device code that its kernels reach, so that a file with host
// code, or with other kernels that need what Weft lacks, compiles as it stands.
//
// Names are matched as plain words, so more is kept than is needed, and all the overloads of a name
// stay or go together. Directives always stay, and every line keeps its number.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/container/btree_set.h"
#include "server/compiler/source/declarations.h"

namespace weft {

using Names = absl::btree_set<std::string>;

// Stands among a DeviceCode's names for this directive, which by itself uses nothing of std.
constexpr std::string_view kUsingNamespaceStd = "using namespace std";

struct DeviceCode {
  std::vector<std::vector<std::string>> texts;  // For each module, one for each of its files.
  // The words that the code uses. A name such as `std::min` is there whole, as well as in parts.
  Names names;
  Names host_names;                    // Those of the host's functions and variables.
  Names tested_macros;                 // Those that any #if names.
  bool has_host_constructors = false;  // In a class that is kept.
  // Whether an #if chooses some of the code by a macro that a missing header could have defined.
  bool tests_unset_macro = false;
};

// `roots` are the words that the kernels' own text and names use. With host code, what they reach
// of that is kept too.
DeviceCode KeepDeviceCode(std::span<const ParsedSource* const> modules,
                          const absl::btree_set<std::string>& roots, bool with_host_code);

// Returns the text with nothing left but its directives.
std::string KeepDirectives(std::string_view text);

// Whether the directive at `at` is the #ifndef of an include guard.
bool IsIncludeGuard(std::span<const Token> tokens, size_t at);

}  // namespace weft
