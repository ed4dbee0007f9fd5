#include "weft/value.h"

#include "absl/strings/str_cat.h"
#include "client/formats/data_file.h"
#include "client/formats/element.h"
#include "client/formats/npy.h"
#include "client/library/internals.h"
#include "client/library/messages.h"

namespace weft::inline library {
namespace {

using client::Notation;
using detail::Must;

// An empty array's shape can call for any number of empty lists.
constexpr double kMostEmptyLists = 1 << 20;
constexpr uint64_t kMostShownWhole = 256;
constexpr int64_t kEdge = 3;

struct Style {
  Notation notation;
  bool abbreviate = false;
};

// `bytes` are those of one list at `depth`.
void PrintLevel(const v1::Layout& layout, int depth, std::string_view bytes, Style style,
                std::string& text) {
  if (depth == layout.shape_size()) {
    return client::PrintElement(bytes, layout.dtype(), style.notation, text);
  }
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

v1::Layout CheckedLayout(const Value& value) {
  v1::Layout layout = detail::ToMessage(value.layout);
  if (client::TotalBytes(layout) == value.bytes.size()) return layout;
  detail::Refuse(absl::StrCat("a value of ", client::LayoutName(layout), " can't have ",
                              value.bytes.size(), " bytes"));
}

client::Array ReadArray(const std::string& file, std::string_view dtype,
                        const client::ArrayChoice& choice) {
  const std::optional<v1::DType> number = client::ParseDType(dtype);
  client::Array array =
      Must(client::ReadArrayFile({file}, number.value_or(v1::DTYPE_UNSPECIFIED), choice));
  if (!number && !dtype.empty() && array.layout.dtype() != v1::STRUCT) {
    detail::Refuse(
        absl::StrCat("unknown dtype ", Quoted(dtype), "\n  the types are ", client::kDTypeNames));
  }
  if (dtype.empty()) {
    if (array.layout.dtype() != v1::STRUCT) return array;
    detail::Throw(client::FileError(file, 0, "it holds records",
                                    "give their C++ struct's name as the dtype"));
  }
  v1::Layout wanted = client::MakeLayout(number.value_or(v1::STRUCT));
  if (!number) {
    wanted.set_struct_name(dtype);
    wanted.set_struct_bytes(array.layout.struct_bytes());
  }
  if (client::TakeType(wanted, array)) return array;
  detail::Throw(
      client::FileError(file, 0, "its elements aren't " + Quoted(dtype),
                        "a dtype makes bf16 of f32, or names the struct of a file of records"));
}

}  // namespace

Value ReadValue(const std::filesystem::path& file, std::string_view dtype, std::string key) {
  return detail::FromMessage(ReadArray(file, dtype, {std::move(key)}));
}

void WriteNpy(const std::filesystem::path& file, const Value& value) {
  Must(client::WriteNpy({file}, CheckedLayout(value), value.bytes));
}

std::string ToText(const Layout& layout) { return client::LayoutName(detail::ToMessage(layout)); }

std::string ToText(std::string_view name, const Value& value) {
  const v1::Layout layout = CheckedLayout(value);
  const int rank = layout.shape_size();
  std::string text(name);
  if (rank > 0) absl::StrAppend(&text, ": ", client::LayoutName(layout));
  if (value.bytes.empty()) return text + " = []";
  text += rank > 1 ? " =\n  " : " = ";
  const bool large = value.bytes.size() > kMostShownWhole * client::ElementBytes(layout);
  PrintLevel(layout, 0, value.bytes, {Notation::kPlain, large}, text);
  return text;
}

std::string ToJson(const Value& value) {
  const v1::Layout layout = CheckedLayout(value);
  double lists = 1;
  for (const int64_t extent : value.layout.shape) {
    if (extent == 0 && lists > kMostEmptyLists) return "[]";
    lists *= static_cast<double>(extent);
  }
  std::string text;
  PrintLevel(layout, 0, value.bytes, {Notation::kJson}, text);
  return text;
}

}  // namespace weft::inline library
