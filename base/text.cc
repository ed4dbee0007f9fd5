#include "base/text.h"

#include <utf8_validity.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace weft {

size_t EditDistance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return absl::ascii_tolower(a[i - 1]) == absl::ascii_tolower(b[j - 1]);
  };
  std::vector<size_t> older(b.size() + 1), old(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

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
    const size_t distance = EditDistance(word, candidate);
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

}  // namespace weft
