#include "base/text.h"

#include <utf8_validity.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace weft::client {
namespace {

// Insertions, deletions, changes and swaps of neighbours.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> d(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        d[i][j] = i + j;
        continue;
      }
      d[i][j] =
          std::min({d[i - 1][j] + 1, d[i][j - 1] + 1, d[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        d[i][j] = std::min(d[i][j], d[i - 2][j - 2] + 1);
      }
    }
  }
  return d[a.size()][b.size()];
}

}  // namespace

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 80;
  const std::string_view shown =
      text.substr(0, utf8_range::SpanStructurallyValid(text.substr(0, kLongest)));
  return absl::StrCat("\"", absl::Utf8SafeCEscape(shown), shown == text ? "\"" : "...\"");
}

std::string Suggest(std::string_view word, std::span<const std::string_view> known,
                    std::string_view otherwise) {
  constexpr size_t kLongest = 64;
  std::string advice(otherwise);
  if (word.size() > kLongest) return advice;
  size_t best = (word.size() + 1) / 3 + 1;
  for (const std::string_view candidate : known) {
    if (candidate.size() > kLongest) continue;
    const size_t distance =
        EditDistance(absl::AsciiStrToLower(word), absl::AsciiStrToLower(candidate));
    if (distance >= best) continue;
    best = distance;
    advice = absl::StrCat("did you mean ", Quoted(candidate), "?");
  }
  return advice;
}

std::string ValidUtf8(std::string_view text) {
  if (utf8_range::IsStructurallyValid(text)) return std::string(text);
  return nlohmann::json::parse(JsonString(text));
}

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace weft::client
