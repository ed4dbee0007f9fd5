// Splits C++ source into tokens, with enough of the lexical grammar to find names, brackets and
// directives. Clients and the compiler both use it, so they agree on what a module includes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"

namespace weft {

struct Token {
  enum class Kind : uint8_t {
    kName,
    kNumber,
    kLiteral,
    kSymbol,        // One character, or "::".
    kDirective,     // The word after a directive's '#'.
    kHeaderName,    // What follows "include", with its quotes or angle brackets.
    kDirectiveEnd,  // An empty token at the end of a directive's line.
    kUnclosed,      // A comment or raw string that is still open at the end of the text.
  };

  Kind kind;
  std::string_view text;  // Points into the text that was split.
  uint32_t line;          // Counted from 0.

  bool is_name() const { return kind == Kind::kName; }
  // Returns the header that an #include names, or an empty string for any other token.
  std::string_view header() const {
    return kind == Kind::kHeaderName && text.size() > 2 ? text.substr(1, text.size() - 2) : "";
  }
  bool operator==(std::string_view other) const { return text == other; }
};

// Returns whether `c` can be part of an identifier.
bool IsNameCharacter(char c);

// Both functions skip comments, and need lines that end with "\n" alone.
void ForEachToken(std::string_view text, absl::FunctionRef<void(const Token&)> visit);
std::vector<Token> Tokenize(std::string_view text);

// Copies a text, with some of its tokens replaced. Every line keeps its number.
class TokenEditor {
 public:
  explicit TokenEditor(std::string_view text) : rest_(text) {}

  // Replace tokens in the order of the text. A call for an earlier token is ignored.
  void Replace(const Token& first, const Token& last, std::string_view replacement);
  void Replace(const Token& token, std::string_view replacement) {
    Replace(token, token, replacement);
  }

  std::string Finish() && { return std::move(result_.append(rest_)); }

 private:
  std::string_view rest_;
  std::string result_;
};

}  // namespace weft
