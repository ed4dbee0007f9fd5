// Long lists of plain words, such as [[1, 2.5], [3, 4]]. The YAML parser takes microseconds and
// hundreds of bytes for each item of a list in brackets, so these are kept from it, and stay text.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/yaml.h"

namespace weft::yaml {

// Finds the long lists that follow `key` and a colon. A find may be inside a string or a comment.
std::vector<std::string_view> FindLongLists(std::string_view text, std::string_view key);

// Copies the text with "[0]" for each of `lists`, and every line in its place. Adds the offset of
// each 0 to `offsets`.
std::string WithoutLists(std::string_view text, const std::vector<std::string_view>& lists,
                         std::vector<size_t>& offsets);

// These take a list of either kind. An item of a packed list lasts only as long as its visit.
bool IsList(const Node& node);
size_t Length(const Node& list);
// Stops early if `visit` returns false.
void ForEachItem(const Node& list, absl::FunctionRef<bool(const Node&)> visit);

}  // namespace weft::yaml
