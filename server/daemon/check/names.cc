#include "server/daemon/check/names.h"

#include <algorithm>
#include <tuple>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace weft::check {
namespace {

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

bool IsKeyword(std::string_view word) {
  static const absl::NoDestructor<absl::flat_hash_set<std::string_view>> kKeywords(
      absl::flat_hash_set<std::string_view>(absl::StrSplit(
          "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t "
          "char16_t char32_t class co_await co_return co_yield compl concept const const_cast "
          "consteval constexpr constinit continue decltype default delete do double dynamic_cast "
          "else enum explicit export extern false float for friend goto if inline int long "
          "mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected "
          "public register reinterpret_cast requires return short signed sizeof static "
          "static_assert static_cast struct switch template this thread_local throw true try "
          "typedef typeid typename union unsigned using virtual void volatile wchar_t while xor "
          "xor_eq",
          ' ')));
  return kKeywords->contains(word);
}

size_t LengthThrough(std::string_view code, std::string_view end, size_t from) {
  const size_t at = code.find(end, from);
  return at == std::string_view::npos ? code.size() : at + end.size();
}

// Returns the length of the comment, literal, word or punctuation at the start of `code`.
size_t TokenLength(std::string_view code) {
  if (code.starts_with("//")) return LengthThrough(code, "\n", 2);
  if (code.starts_with("/*")) return LengthThrough(code, "*/", 2);
  if (code.starts_with("R\"")) {
    const std::string_view delimiter = code.substr(2, code.substr(2, 16).find('(')).substr(0, 16);
    return LengthThrough(code, absl::StrCat(")", delimiter, "\""), 2);
  }
  // "--" is here so that `n-->m` has no arrow.
  if (code.starts_with("->") || code.starts_with("::") || code.starts_with("--")) return 2;
  size_t length = 1;
  if (code[0] == '"' || code[0] == '\'') {
    while (length < code.size() && code[length] != code[0]) length += code[length] == '\\' ? 2 : 1;
    return std::min(length + 1, code.size());
  }
  if (!IsWordCharacter(code[0])) return 1;
  const bool number = absl::ascii_isdigit(code[0]);
  while (length < code.size() && (IsWordCharacter(code[length]) ||
                                  (number && (code[length] == '.' || code[length] == '\'')))) {
    ++length;
  }
  return length;
}

}  // namespace

absl::Status CheckName(std::string_view thing, std::string_view name) {
  if (name.empty()) return absl::InvalidArgumentError(absl::StrCat("the ", thing, " has no name"));
  if (name.size() <= kMaxNameBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the name of ", thing, " ", Quote(name),
                                                 " is over ", kMaxNameBytes, " bytes long"));
}

bool IsIdentifier(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(name, IsWordCharacter) && !IsKeyword(name);
}

bool IsCppName(std::string_view name) {
  constexpr size_t kMaxBytes = 1024;  // Templates and mangled names are long.
  if (name.empty() || name.size() > kMaxBytes) return false;
  if (!absl::ascii_isalpha(name[0]) && name[0] != '_' && name[0] != ':') return false;
  int depth = 0;
  for (const char c : name) {
    if (c == '<') {
      ++depth;
    } else if (c == '>') {
      if (--depth < 0) return false;
    } else if (!IsWordCharacter(c) && c != ':' && c != ' ' &&
               (depth == 0 || !std::string_view(",*&+-.()[]").contains(c))) {
      return false;
    }
  }
  return depth == 0;
}

std::vector<std::string_view> MentionedNames(std::string_view code) {
  std::vector<std::string_view> names;
  absl::flat_hash_set<std::string_view> seen;
  bool member = false;
  while (!code.empty()) {
    const std::string_view token = code.substr(0, TokenLength(code));
    code.remove_prefix(token.size());
    if (absl::ascii_isspace(token[0])) continue;
    if (!member && IsIdentifier(token) && seen.insert(token).second) names.push_back(token);
    member = token == "." || token == "->" || token == "::";
  }
  return names;
}

NameUse UseOfName(std::string_view code, std::string_view name) {
  constexpr std::string_view kBeforeExpressions[] = {"return", "else", "do", "case", "sizeof",
                                                     "not",    "and",  "or", "xor"};
  NameUse use;
  std::string_view previous = ";";
  bool was_name = false;
  while (!code.empty()) {
    const std::string_view token = code.substr(0, TokenLength(code));
    code.remove_prefix(token.size());
    if (absl::ascii_isspace(token[0]) || token.starts_with("//") || token.starts_with("/*"))
      continue;
    use.is_called |= was_name && token == "(";
    was_name = token == name && previous != "." && previous != "->" && previous != "::";
    use.is_declared |= was_name && (absl::ascii_isalpha(previous[0]) || previous[0] == '_') &&
                       !std::ranges::contains(kBeforeExpressions, previous);
    previous = token;
  }
  return use;
}

std::string Quote(std::string_view name) {
  constexpr size_t kShown = 100;
  return absl::StrCat("\"", absl::Utf8SafeCEscape(name.substr(0, kShown)),
                      name.size() > kShown ? "...\"" : "\"");
}

Suggestion& Suggestion::Consider(std::string_view known) {
  constexpr size_t kLongest = 64;
  const size_t longer = std::max(known.size(), unknown_.size());
  const size_t allowed = std::min<size_t>((longer + 1) / 3, 3);
  if (longer > kLongest || longer - std::min(known.size(), unknown_.size()) > allowed) return *this;
  const size_t distance = EditDistance(unknown_, known);
  if (distance <= allowed &&
      (best_.empty() || std::tie(distance, known) < std::tie(best_distance_, best_))) {
    best_ = known;
    best_distance_ = distance;
  }
  return *this;
}

std::string Suggestion::Or(std::string_view advice) const {
  return best_.empty() ? std::string(advice) : absl::StrCat("did you mean ", Quote(best_), "?");
}

}  // namespace weft::check
