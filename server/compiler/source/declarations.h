// Splits a module's source into its declarations, without compiling it. C++ can't be parsed from
// tokens alone, so whatever is unclear is one declaration of the kind kUnknown.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/cpp_tokens.h"
#include "server/compiler/source/macros.h"

namespace weft {

// One at namespace scope, or a member function.
struct Declaration {
  enum class Kind : uint8_t {
    kKernel,
    kDeviceFunction,  // A constexpr function too.
    kHostFunction,
    kHostVariable,
    kTypeOrData,  // A type, an alias, a constant, a variable on the device, or a virtual function.
    kUsingNamespace,
    kUnknown,
  };

  Kind kind = Kind::kUnknown;
  uint32_t file = 0;
  std::span<const Token> tokens;  // With the directives that stand among them.
  // All the names that it may declare. A function's is the first, and an operator has none.
  std::vector<std::string_view> names;
  // The names in a function's parameters, or in a specialisation's template arguments.
  std::vector<std::string_view> signature;
  // The names in the arguments of a macro that stands for the declaration, or for its name.
  std::vector<std::string_view> macro_arguments;
  std::string scope;               // A kernel's namespaces, as "a::b::".
  std::optional<uint32_t> parent;  // The position of the declaration that it is nested in.
  bool has_body = false;
  bool is_operator = false;
  bool is_constructor = false;  // Or a destructor.
  bool is_specialisation = false;
  bool is_in_std = false;
  bool has_c_linkage = false;
};

// A module's files, split. The texts must outlive this.
struct ParsedSource {
  struct Position {
    size_t file;
    uint32_t line;  // From 0.
  };

  explicit ParsedSource(std::span<const std::string> all_texts);
  ParsedSource(const ParsedSource&) = delete;
  ParsedSource& operator=(const ParsedSource&) = delete;

  const std::span<const std::string> texts;
  const std::vector<std::vector<Token>> files;
  const Macros macros;
  std::vector<Declaration> declarations;  // In order, so a class comes before its members.
  std::vector<std::pair<std::string_view, uint32_t>> namespaces;  // Each with its file.
  // A brace that its file never closes, and that would swallow the code after it.
  std::optional<Position> unclosed_brace;
};

// Whether a word that parentheses follow is a specifier, and not a function's name.
bool IsAttribute(std::string_view word);
// Whether a word is a keyword that may stand before the name that is declared.
bool IsTypeKeyword(std::string_view word);

}  // namespace weft
