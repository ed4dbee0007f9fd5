#include "server/compiler/source/tokens.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace weft {

bool StartsExpression(const Token& token) {
  return token.kind == Token::Kind::kNumber || token.kind == Token::Kind::kLiteral ||
         IsAnyOf(token.text, {"-", "+", "~", "!", "(", "true", "false", "nullptr", "sizeof"});
}

std::string StdNameAt(std::span<const Token> tokens, size_t at) {
  const bool is_one = at + 2 < tokens.size() && tokens[at] == "std" && tokens[at + 1] == "::" &&
                      tokens[at + 2].is_name();
  return is_one ? absl::StrCat("std::", tokens[at + 2].text) : "";
}

std::string CleanText(std::string_view text) {
  return absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

size_t SkipParentheses(std::span<const Token> tokens, size_t open) {
  int depth = 0;
  for (size_t at = open; at < tokens.size(); ++at) {
    depth += (tokens[at] == "(") - (tokens[at] == ")");
    if (depth == 0) return at + 1;
  }
  return tokens.size();
}

bool IsCppName(std::string_view text) {
  int depth = 0;
  for (const char c : text) {
    depth += (c == '<') - (c == '>');
    const std::string_view allowed = depth > 0 ? ":<> ,*&+-." : ":> ";
    if (depth < 0 || (!IsNameCharacter(c) && !allowed.contains(c))) return false;
  }
  return depth == 0 && std::ranges::any_of(text, IsNameCharacter);
}

}  // namespace weft
