// Enough of C++'s lexical grammar to find names, brackets and directives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

struct Token {
  enum class Kind : uint8_t {
    kName,
    kNumber,
    kLiteral,
    kSymbol,        // One character, or "::".
    kDirective,     // The word after the '#',
    kHeaderName,    // what follows "include", with its quotes or angle brackets,
    kDirectiveEnd,  // and where the directive's line ends.
    kUnclosed,      // A comment or raw string that the text ends in.
  };

  Kind kind;
  std::string_view text;  // Within the text that was split.
  uint32_t line;          // From 0.

  bool is_name() const { return kind == Kind::kName; }
  bool operator==(std::string_view other) const { return text == other; }
};

// Without a byte order mark or carriage returns.
std::string CleanText(std::string_view text);

std::vector<Token> Tokenize(std::string_view text);

// The position after the bracket that closes the '(' at `open`, or the end.
size_t SkipParentheses(std::span<const Token> tokens, size_t open);

// Whether this can be written into code as a type's or a function's name, such as "ns::f<int, 2>".
bool IsCppName(std::string_view text);

}  // namespace weft
