#include "server/compiler/source/volatile_elements.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"

namespace weft {
namespace {

using Tokens = std::span<const Token>;

// Looking no further ahead than this keeps the work linear.
constexpr size_t kLookahead = 128;

// Past either end there is an empty word.
std::string_view WordAt(Tokens tokens, size_t at) {
  return at < tokens.size() ? tokens[at].text : "";
}

bool IsOneOf(std::string_view word, std::string_view symbols) {
  return word.size() == 1 && symbols.contains(word);
}

absl::flat_hash_set<std::string_view> VolatileNames(Tokens tokens) {
  absl::flat_hash_set<std::string_view> names;
  bool declaring = false;
  for (size_t at = 1; at < tokens.size(); ++at) {
    declaring |= tokens[at - 1] == "volatile";
    if (!declaring || !IsOneOf(tokens[at].text, "=;,()[{")) continue;
    if (tokens[at - 1].is_name()) names.insert(tokens[at - 1].text);
    declaring = false;
  }
  return names;
}

// The position of the last ']' of the subscripts that follow `name`; 0 if there are none.
size_t EndOfSubscripts(Tokens tokens, size_t name) {
  if (WordAt(tokens, name + 1) != "[" || WordAt(tokens, name + 2) == "]") return 0;
  int depth = 0;
  for (size_t at = name + 1; at < std::min(tokens.size(), name + kLookahead); ++at) {
    if (tokens[at].kind == Token::Kind::kDirective || tokens[at].kind == Token::Kind::kDirectiveEnd)
      break;
    depth += (tokens[at] == "[") - (tokens[at] == "]");
    if (depth == 0 && WordAt(tokens, at + 1) != "[") return at;
  }
  return 0;
}

// Whether the element is read, and whether it is written, as two arguments of Watched.
std::string_view UseOf(Tokens tokens, size_t end) {
  const std::string_view first = WordAt(tokens, end + 1);
  const std::string_view second = WordAt(tokens, end + 2);
  if (first == "=" && second != "=") return "false, true";
  const bool changes = (IsOneOf(first, "+-*/%&|^") && second == "=") ||
                       (IsOneOf(first, "+-") && second == first) ||
                       (IsOneOf(first, "<>") && second == first && WordAt(tokens, end + 3) == "=");
  return changes ? "true, true" : "true, false";
}

// Follows the statements, so that a name which is being declared is left alone.
class Statements {
 public:
  uint32_t number() const { return number_; }

  void Pass(const Token& token) {
    depth_ = std::max(0, depth_ + (token == "(") - (token == ")"));
    computes_ |= token == "=" || token == "return" || token == "if" || token == "else" ||
                 token == "for" || token == "while";
    if (depth_ > 0 || !IsOneOf(token.text, ";{}")) return;
    computes_ = false;
    ++number_;
  }

  // Rather than declared, a member, or having its address taken.
  bool IsValue(Tokens tokens, size_t at) const {
    const Token& previous = tokens[at - 1];
    if (IsOneOf(previous.text, ";{}") || previous.kind == Token::Kind::kDirectiveEnd) return true;
    if (previous.is_name()) return previous == "return" || previous == "else";
    if (previous == ",") return computes_ && depth_ > 0;
    return computes_ && !IsOneOf(previous.text, ".&#") && previous != "::" &&
           !(previous == ">" && WordAt(tokens, at - 2) == "-");
  }

 private:
  uint32_t number_ = 1;
  int depth_ = 0;
  bool computes_ = false;
};

}  // namespace

Replacements WatchVolatileElements(Tokens tokens) {
  const absl::flat_hash_set<std::string_view> names = VolatileNames(tokens);
  Replacements replacements;
  Statements statements;
  for (size_t at = 0; !names.empty() && at < tokens.size(); statements.Pass(tokens[at++])) {
    if (at == 0 || !names.contains(tokens[at].text) || !statements.IsValue(tokens, at)) continue;
    const size_t end = EndOfSubscripts(tokens, at);
    if (end == 0) continue;
    replacements[at] = absl::StrCat(" ::weft::cpu::Watched(", tokens[at].text);
    replacements[end] =
        absl::StrCat("], ", UseOf(tokens, end), ", ", statements.number(), ", ", at, ")");
  }
  return replacements;
}

}  // namespace weft
