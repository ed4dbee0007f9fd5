#include "server/compiler/ptx/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace weft::ptx {
namespace {

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '$' || c == '.'; }

}  // namespace

bool IsIdentifier(std::string_view token) {
  return !token.empty() && (absl::ascii_isalpha(token[0]) || token[0] == '_' || token[0] == '$' ||
                            (token[0] == '%' && token.size() > 1));
}

std::optional<uint64_t> IntegerIn(std::string_view token) {
  absl::ConsumeSuffix(&token, "U");
  const int base = absl::ConsumePrefix(&token, "0x") || absl::ConsumePrefix(&token, "0X") ? 16
                   : absl::ConsumePrefix(&token, "0b")                                    ? 2
                   : token.starts_with('0')                                               ? 8
                                                                                          : 10;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(token.begin(), token.end(), value, base);
  return error == std::errc() && end == token.end() ? std::optional(value) : std::nullopt;
}

std::string_view Lexer::Take() {
  const std::string_view taken = next_;
  taken_end_ = position() + taken.size();
  const size_t begin = SkipSpace(taken_end_);
  next_ = text_.substr(begin, EndOfToken(begin) - begin);
  return taken;
}

bool Lexer::Take(std::string_view token) { return next_ == token && !Take().empty(); }

size_t Lexer::SkipSpace(size_t at) {
  starts_line_ = false;
  while (at < text_.size()) {
    const std::string_view rest = text_.substr(at);
    if (absl::ascii_isspace(rest[0])) {
      starts_line_ |= rest[0] == '\n';
      ++at;
    } else if (rest.starts_with("//") || rest[0] == '#' || rest.starts_with("@@")) {
      at += std::min(rest.find('\n'), rest.size());
    } else if (rest.starts_with("/*")) {
      at += std::min(rest.find("*/", 2), rest.size() - 2) + 2;
    } else {
      break;
    }
  }
  return at;
}

size_t Lexer::EndOfToken(size_t begin) const {
  if (begin == text_.size()) return begin;
  const char first = text_[begin];
  size_t end = begin + 1;
  if (first == '"') {
    while (end < text_.size() && text_[end] != '"' && text_[end] != '\n') {
      end += text_[end] == '\\' ? 2 : 1;
    }
    return std::min(end + 1, text_.size());
  }
  if (!IsWordCharacter(first) && first != '%') return end;
  // In "1.5e-3" the sign is the exponent's; in "0x1e-3" it isn't.
  bool is_decimal = absl::ascii_isdigit(first);
  while (end < text_.size()) {
    const char c = text_[end];
    const bool is_exponents = is_decimal && absl::ascii_tolower(text_[end - 1]) == 'e';
    if (text_.substr(end, 2) == "::" && end + 2 < text_.size() && IsWordCharacter(text_[end + 2])) {
      end += 2;  // As in ld.shared::cta.
    } else if (c == '.' && first == '.') {
      break;  // As in ".reg.b32".
    } else if (IsWordCharacter(c) || (is_exponents && (c == '+' || c == '-'))) {
      is_decimal &= !absl::ascii_isalpha(c) || absl::ascii_tolower(c) == 'e';
      ++end;
    } else {
      break;
    }
  }
  return end;
}

}  // namespace weft::ptx
