#include "client/transport/array.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/scalar.h"

namespace weft::client {

v1::Layout MakeLayout(v1::DType dtype, const std::vector<int64_t>& shape) {
  v1::Layout layout;
  layout.set_dtype(dtype);
  layout.mutable_shape()->Assign(shape.begin(), shape.end());
  return layout;
}

uint32_t ElementBytes(const v1::Layout& layout) {
  return FormatOfDType(layout.dtype(), layout.struct_bytes()).bytes;
}

std::optional<uint64_t> TotalBytes(const v1::Layout& layout) {
  const auto& shape = layout.shape();
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) return std::nullopt;
  if (std::ranges::contains(shape, 0)) return 0;
  int64_t bytes = ElementBytes(layout);
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return std::nullopt;
  }
  return bytes;
}

std::string DTypeName(v1::DType dtype) { return absl::AsciiStrToLower(v1::DType_Name(dtype)); }

std::string LayoutName(const v1::Layout& layout) {
  std::string name =
      layout.dtype() == v1::STRUCT ? layout.struct_name() : DTypeName(layout.dtype());
  if (!layout.shape().empty())
    absl::StrAppend(&name, "[", absl::StrJoin(layout.shape(), ", "), "]");
  return name;
}

v1::DataHandle ById(uint64_t id) {
  v1::DataHandle handle;
  handle.set_id(id);
  return handle;
}

v1::DataHandle ByName(std::string name) {
  v1::DataHandle handle;
  handle.set_name(std::move(name));
  return handle;
}

}  // namespace weft::client
