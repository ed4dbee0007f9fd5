// Helpers for reading a user's C++ source and its tokens.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "base/cpp_tokens.h"

namespace weft {

inline bool IsAnyOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::contains(words, word);
}

// Returns whether the token can start an expression, and no function's parameter.
bool StartsExpression(const Token& token);

// Returns "std::name" if the token at `at` is such a name's first, or else an empty string.
std::string StdNameAt(std::span<const Token> tokens, size_t at);

// Returns the text without a byte order mark, and with "\n" at the end of each line.
std::string CleanText(std::string_view text);

// Returns the position after the ')' that closes the '(' at `open`, or the end if none does.
size_t SkipParentheses(std::span<const Token> tokens, size_t open);

// Returns whether `text` is safe to write into code as a type's or a function's name, such as
// "ns::f<int, 2>".
bool IsCppName(std::string_view text);

}  // namespace weft
