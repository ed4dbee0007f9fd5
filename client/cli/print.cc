#include "client/cli/print.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/formats/element.h"

namespace weft::client {
namespace {

constexpr uint64_t kMostShownWhole = 256;
constexpr int64_t kEdge = 3;

struct Style {
  Notation notation;
  bool abbreviate = false;
};

// `bytes` are those of one list at `depth`.
void PrintLevel(const v1::Layout& layout, int depth, std::string_view bytes, Style style,
                std::string& text) {
  if (depth == layout.shape_size())
    return PrintElement(bytes, layout.dtype(), style.notation, text);
  const int64_t extent = layout.shape(depth);
  const bool one_line = style.notation == Notation::kJson || depth + 1 == layout.shape_size();
  const std::string separator = one_line ? ", " : ",\n" + std::string(depth + 3, ' ');
  text += '[';
  for (int64_t index = 0; index < extent; ++index) {
    if (index > 0) text += separator;
    if (style.abbreviate && index == kEdge && extent > 2 * kEdge) {
      absl::StrAppend(&text, "...", separator);
      index = extent - kEdge;
    }
    const size_t stride = bytes.size() / extent;
    PrintLevel(layout, depth + 1, bytes.substr(index * stride, stride), style, text);
  }
  text += ']';
}

}  // namespace

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string JsonValue(const Array& array) {
  std::string text;
  PrintLevel(array.layout, 0, array.bytes, {Notation::kJson}, text);
  return text;
}

std::string Readable(std::string_view name, const Array& array) {
  const int rank = array.layout.shape_size();
  std::string text(name);
  if (rank > 0) absl::StrAppend(&text, ": ", LayoutName(array.layout));
  if (array.bytes.empty()) return text + " = []";
  text += rank > 1 ? " =\n  " : " = ";
  const bool large = array.bytes.size() > kMostShownWhole * ElementBytes(array.layout);
  PrintLevel(array.layout, 0, array.bytes, {Notation::kPlain, large}, text);
  return text;
}

std::string ReadableBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double size = bytes / 1024.0;
  const char* unit = "KMGTPE";
  for (; size >= 1024; size /= 1024) ++unit;
  return absl::StrFormat("%.1f %ciB", size, *unit);
}

}  // namespace weft::client
