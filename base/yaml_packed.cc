#include "base/yaml_packed.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"

namespace weft::yaml {
namespace {

constexpr size_t kLeastPackedBytes = 1024;
constexpr int kMaxPackedDepth = 16;

bool IsBlank(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }
bool IsInWord(char c) {
  return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '+' || c == '_';
}

size_t SkipWhile(std::string_view text, size_t at, bool (&skips)(char)) {
  while (at < text.size() && skips(text[at])) ++at;
  return at;
}

// Moves `at` past the list or word there. Returns false if it has anything that only the parser
// can judge.
bool SkipItem(std::string_view text, size_t& at, int depth = 0) {
  if (at == text.size() || text[at] != '[') {
    const size_t start = std::exchange(at, SkipWhile(text, at, IsInWord));
    const std::string_view word = text.substr(start, at - start);
    return std::ranges::any_of(word, absl::ascii_isalnum) && word != "null" && word != "Null" &&
           word != "NULL";
  }
  if (depth == kMaxPackedDepth) return false;
  do {
    at = SkipWhile(text, at + 1, IsBlank);
    if (at < text.size() && text[at] == ']') break;
    if (!SkipItem(text, at, depth + 1)) return false;
    at = SkipWhile(text, at, IsBlank);
  } while (at < text.size() && text[at] == ',');
  return at < text.size() && text[at++] == ']';
}

// Calls `visit` with each item of a list that SkipItem has accepted.
void ForEachText(std::string_view list, absl::FunctionRef<bool(std::string_view)> visit) {
  for (size_t at = SkipWhile(list, 1, IsBlank); list[at] != ']';) {
    const size_t start = at;
    SkipItem(list, at);
    if (!visit(list.substr(start, at - start))) return;
    at = SkipWhile(list, at, IsBlank);
    if (list[at] == ',') at = SkipWhile(list, at + 1, IsBlank);
  }
}

}  // namespace

std::vector<std::string_view> FindLongLists(std::string_view text, std::string_view key) {
  std::vector<std::string_view> lists;
  for (size_t at = text.find(key); at != text.npos; at = text.find(key, at)) {
    at += key.size();
    if (text.substr(at).starts_with('"')) ++at;
    at = SkipWhile(text, at, IsBlank);
    if (!text.substr(at).starts_with(':')) continue;
    const size_t start = at = SkipWhile(text, at + 1, IsBlank);
    if (!text.substr(at).starts_with('[')) continue;
    if (SkipItem(text, at) && at - start >= kLeastPackedBytes) {
      lists.push_back(text.substr(start, at - start));
    }
  }
  return lists;
}

std::string WithoutLists(std::string_view text, const std::vector<std::string_view>& lists,
                         std::vector<size_t>& offsets) {
  std::string rest;
  const char* copied = text.begin();
  for (const std::string_view list : lists) {
    rest.append(copied, list.begin()).append("[");
    offsets.push_back(rest.size());
    rest.append("0").append(std::ranges::count(list, '\n'), '\n').append("]");
    copied = list.end();
  }
  rest.append(copied, text.end());
  return rest;
}

bool IsList(const Node& node) { return node.kind == Node::kList || node.kind == Node::kPackedList; }

size_t Length(const Node& list) {
  if (list.kind != Node::kPackedList) return list.items.size();
  size_t length = 0;
  ForEachText(list.text, [&](std::string_view) { return ++length > 0; });
  return length;
}

void ForEachItem(const Node& list, absl::FunctionRef<bool(const Node&)> visit) {
  if (list.kind != Node::kPackedList) {
    for (const Node* item : list.items) {
      if (!visit(*item)) return;
    }
    return;
  }
  Node item = {.plain = true, .line = list.line, .file = list.file};
  const char* counted = list.text.data();
  ForEachText(list.text, [&](std::string_view text) {
    item.kind = text[0] == '[' ? Node::kPackedList : Node::kScalar;
    item.line += std::count(std::exchange(counted, text.data()), text.data(), '\n');
    item.text_line = item.line;
    item.text = text;
    return visit(item);
  });
}

}  // namespace weft::yaml
