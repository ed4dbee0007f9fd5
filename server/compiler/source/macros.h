// The macros that a module defines, read without running the preprocessor. Every definition counts,
// whichever branch of an #if it stands in.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "base/cpp_tokens.h"

namespace weft {

// What a keyword says of a declaration, or what a macro may say once it is expanded.
enum Trait : uint16_t {
  kGlobal = 1 << 0,    // __global__
  kOnDevice = 1 << 1,  // Any other specifier that puts a function or variable on the device.
  kDeviceMemory =
      1 << 2,  // __device__ or __managed__, which on a variable mean that it can change.
  kConst = 1 << 3,
  kConstexpr = 1 << 4,
  kType = 1 << 5,  // struct, typedef and the like.
  // Only macros have these.
  kStatements = 1 << 6,  // It has a brace or a semicolon.
  kPastes = 1 << 7,
  kFunctionBody = 1 << 8,  // It defines a function, or instantiates a template.
};
using Traits = uint16_t;

// The tokens that were added must outlive this.
class Macros {
 public:
  struct Macro {
    std::vector<std::span<const Token>> definitions;  // What follows the name. Empty after #undef.
    Traits traits = 0;
  };

  explicit Macros(std::span<const std::vector<Token>> files);

  const absl::btree_map<std::string_view, Macro>& all() const { return macros_; }
  // Returns null if the module neither defines nor undefines the name.
  const Macro* Find(std::string_view name) const;
  Traits TraitsOf(std::string_view word) const;

 private:
  void PropagateTraits();

  absl::btree_map<std::string_view, Macro> macros_;
};

// Returns the tokens of the directive that starts at `at`, without its end.
std::span<const Token> DirectiveAt(std::span<const Token> tokens, size_t at);

}  // namespace weft
