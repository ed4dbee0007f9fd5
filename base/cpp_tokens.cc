#include "base/cpp_tokens.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace weft {
namespace {

using Kind = Token::Kind;
constexpr size_t kNowhere = std::string_view::npos;

class Tokenizer {
 public:
  Tokenizer(std::string_view text, absl::FunctionRef<void(const Token&)> visit)
      : rest_(text), visit_(visit) {}

  void Run() {
    while (!rest_.empty()) Step();
    EndLine();
  }

 private:
  void Step() {
    const char c = rest_[0];
    if (c == '\n') {
      EndLine();
      Skip(1);
    } else if (rest_.starts_with("\\\n")) {
      Skip(2);
    } else if (absl::ascii_isspace(c)) {
      Skip(1);
    } else if (rest_.starts_with("//")) {
      size_t end = rest_.find('\n');
      while (end != kNowhere && rest_[end - 1] == '\\') end = rest_.find('\n', end + 1);
      Skip(end);
    } else if (rest_.starts_with("/*")) {
      const size_t end = rest_.find("*/", 2);
      end == kNowhere ? Take(Kind::kUnclosed, end) : Skip(end + 2);
    } else if (c == '#' && at_line_start_) {
      Skip(rest_.find_first_not_of(" \t", 1));
      in_directive_ = true;
      Take(Kind::kDirective, NameLength());
    } else if ((c == '"' || c == '<') && in_directive_ && previous_ == "include") {
      Take(Kind::kHeaderName, QuotedLength(c == '<' ? '>' : '"', /*has_escapes=*/false));
    } else if (c == '"' || c == '\'') {
      Take(Kind::kLiteral, QuotedLength(c, /*has_escapes=*/true));
    } else if (absl::ascii_isdigit(c)) {
      Take(Kind::kNumber,
           LengthOf([](char d) { return IsNameCharacter(d) || d == '.' || d == '\''; }));
    } else if (IsNameCharacter(c)) {
      TakeNameOrRawString();
    } else {
      Take(Kind::kSymbol, rest_.starts_with("::") ? 2 : 1);
    }
  }

  void TakeNameOrRawString() {
    const size_t length = NameLength();
    const std::string_view name = rest_.substr(0, length);
    const bool is_prefix =
        name == "R" || name == "LR" || name == "uR" || name == "UR" || name == "u8R";
    const std::string_view opening = rest_.substr(length, 18);
    if (!is_prefix || !opening.starts_with('"') || !opening.contains('(')) {
      return Take(Kind::kName, length);
    }
    const std::string closing = absl::StrCat(")", opening.substr(1, opening.find('(') - 1), "\"");
    const size_t end = rest_.find(closing);
    end == kNowhere ? Take(Kind::kUnclosed, end) : Take(Kind::kLiteral, end + closing.size());
  }

  template <typename Predicate>
  size_t LengthOf(Predicate belongs) const {
    return std::ranges::find_if_not(rest_, belongs) - rest_.begin();
  }
  size_t NameLength() const { return LengthOf(IsNameCharacter); }

  // A quote that its line doesn't close may be an apostrophe in text that #if leaves out.
  size_t QuotedLength(char closing, bool has_escapes) const {
    size_t at = 1;
    for (; at < rest_.size() && rest_[at] != '\n'; ++at) {
      if (rest_[at] == closing) return at + 1;
      if (has_escapes && rest_[at] == '\\') ++at;
    }
    return at;
  }

  void EndLine() {
    if (in_directive_) Take(Kind::kDirectiveEnd, 0);
    in_directive_ = false;
    at_line_start_ = true;
  }

  void Take(Kind kind, size_t length) {
    previous_ = rest_.substr(0, length);
    visit_({kind, previous_, line_});
    at_line_start_ = false;
    Skip(length);
  }

  void Skip(size_t length) {
    const std::string_view skipped = rest_.substr(0, length);
    line_ += std::ranges::count(skipped, '\n');
    rest_.remove_prefix(skipped.size());
  }

  std::string_view rest_;
  absl::FunctionRef<void(const Token&)> visit_;
  std::string_view previous_;  // The text of the last token.
  uint32_t line_ = 0;
  bool at_line_start_ = true;
  bool in_directive_ = false;
};

}  // namespace

bool IsNameCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '$' || !absl::ascii_isascii(c);
}

void ForEachToken(std::string_view text, absl::FunctionRef<void(const Token&)> visit) {
  Tokenizer(text, visit).Run();
}

std::vector<Token> Tokenize(std::string_view text) {
  std::vector<Token> tokens;
  ForEachToken(text, [&](const Token& token) { tokens.push_back(token); });
  return tokens;
}

void TokenEditor::Replace(const Token& first, const Token& last, std::string_view replacement) {
  const std::string_view old(first.text.data(), last.text.data() + last.text.size());
  if (old.data() < rest_.data()) return;
  absl::StrAppend(&result_, std::string_view(rest_.data(), old.data()), replacement);
  for (auto lines = std::ranges::count(old, '\n'); lines > 0; --lines) result_ += "\\\n";
  rest_.remove_prefix(old.data() + old.size() - rest_.data());
}

}  // namespace weft
