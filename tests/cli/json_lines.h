#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"

namespace weft::test {

using Json = nlohmann::json;

// Throws, and so fails the test, if a line isn't JSON.
inline std::vector<Json> JsonLines(std::string_view text) {
  std::vector<Json> lines;
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    lines.push_back(Json::parse(line));
  }
  return lines;
}

inline Json LastLine(std::string_view text) {
  const std::vector<Json> lines = JsonLines(text);
  return lines.empty() ? Json() : lines.back();
}

}  // namespace weft::test
