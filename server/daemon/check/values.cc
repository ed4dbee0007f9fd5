#include "server/daemon/check/values.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/scalar.h"
#include "core/graph/graph.h"
#include "server/daemon/check/names.h"

namespace weft::check {
namespace {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

std::string NumberText(ExactReal value) {
  const bool whole = value == std::trunc(value) && std::fabs(value) < 1e20L;
  return whole ? absl::StrFormat("%.0f", value) : absl::StrFormat("%.15g", value);
}

// Whether the product of `first` and the extents that aren't 0 is at most `limit`.
bool ProductWithin(int64_t first, const Extents& extents, int64_t limit) {
  for (const int64_t extent : extents) {
    if (__builtin_mul_overflow(first, std::max<int64_t>(extent, 1), &first)) return false;
  }
  return first <= limit;
}

absl::StatusOr<ElementType> ToElementType(const v1::Layout& message) {
  if (message.dtype() != v1::STRUCT) {
    WEFT_ASSIGN_OR_RETURN(const DType dtype, ToScalarType(message.dtype()));
    return ElementType{.dtype = dtype};
  }
  if (!IsCppName(message.struct_name())) {
    return Invalid("its struct's name, ", Quote(message.struct_name()), ", is not a C++ type");
  }
  if (message.struct_bytes() == 0) return Invalid("its struct needs a size in bytes");
  return ElementType{DType::kStruct, message.struct_name(), message.struct_bytes()};
}

}  // namespace

absl::StatusOr<DType> ToScalarType(v1::DType dtype) {
  if (dtype >= v1::BOOL && dtype <= v1::C128) return static_cast<DType>(dtype);
  if (dtype == v1::STRUCT) return Invalid("it can't be a struct");
  return Invalid("it needs a dtype, such as f32 or i64");
}

absl::StatusOr<Layout> ToLayout(const v1::Layout& message) {
  Layout layout;
  WEFT_ASSIGN_OR_RETURN(layout.type, ToElementType(message));
  if (message.shape_size() > kMaxRank) {
    return Invalid("it has ", message.shape_size(), " dimensions, and the most is ", kMaxRank);
  }
  if (message.tile_size() > kMaxTiledRank) {
    return Invalid("it is tiled in ", message.tile_size(), " dimensions, and the most is ",
                   kMaxTiledRank);
  }
  layout.shape.assign(message.shape().begin(), message.shape().end());
  if (std::ranges::any_of(layout.shape, [](int64_t extent) { return extent < 0; })) {
    return Invalid("its shape, [", absl::StrJoin(layout.shape, ", "), "], has a negative extent");
  }
  if (!ProductWithin(layout.type.bytes(), layout.shape, kMaxArrayBytes)) {
    return Invalid(layout.Name(), " is too large: the most is 2^56 bytes");
  }
  if (message.tile().empty()) return layout;
  if (message.tile_size() != message.shape_size()) {
    return Invalid("its tile has ", message.tile_size(), " extents, but its shape has ",
                   message.shape_size());
  }
  layout.tile.assign(message.tile().begin(), message.tile().end());
  if (std::ranges::any_of(layout.tile, [](int64_t extent) { return extent < 1; })) {
    return Invalid("its tile, [", absl::StrJoin(layout.tile, ", "), "], has an extent under 1");
  }
  if (ElementCount(layout.TileCounts()) > kMaxTiles) {
    return Invalid(layout.Name(), " has over ", kMaxTiles, " tiles; make them larger");
  }
  return layout;
}

void FromLayout(const Layout& layout, v1::Layout& message) {
  message.set_dtype(static_cast<v1::DType>(layout.type.dtype));
  message.mutable_shape()->Assign(layout.shape.begin(), layout.shape.end());
  message.mutable_tile()->Assign(layout.tile.begin(), layout.tile.end());
  if (layout.type.dtype != DType::kStruct) return;
  message.set_struct_name(layout.type.struct_name);
  message.set_struct_bytes(layout.type.struct_bytes);
}

absl::StatusOr<std::string> ToElement(const v1::Scalar& scalar, const ElementType& type) {
  ExactReal real = 0;
  ExactReal imaginary = 0;
  switch (scalar.value_case()) {
    case v1::Scalar::VALUE_NOT_SET:
      return Invalid("the value is missing");
    case v1::Scalar::kInteger:
      real = scalar.integer();
      break;
    case v1::Scalar::kUnsignedInteger:
      real = scalar.unsigned_integer();
      break;
    case v1::Scalar::kReal:
      real = scalar.real();
      break;
    case v1::Scalar::kBoolean:
      real = scalar.boolean() ? 1 : 0;
      break;
    case v1::Scalar::kComplex:
      real = scalar.complex().real();
      imaginary = scalar.complex().imaginary();
      break;
    case v1::Scalar::kRaw:
      if (scalar.raw().size() != type.bytes()) {
        return Invalid("the value has ", scalar.raw().size(), " bytes, but ", type.Name(), " has ",
                       type.bytes());
      }
      if (type.dtype != DType::kBool) return scalar.raw();
      real = static_cast<uint8_t>(scalar.raw()[0]);
  }
  std::string bytes;
  if (AppendScalar(real, imaginary, std::to_underlying(type.dtype), bytes)) return bytes;
  if (type.dtype == DType::kStruct) {
    constexpr uint32_t kMaxZeroedBytes = 1 << 20;
    if (real == 0 && imaginary == 0 && type.bytes() <= kMaxZeroedBytes) {
      return std::string(type.bytes(), '\0');
    }
    return Invalid("a value of ", type.Name(), " is either 0 or its raw bytes");
  }
  return Invalid(NumberText(real), imaginary == 0 ? "" : " + " + NumberText(imaginary) + "i",
                 " doesn't fit ", type.Name());
}

absl::StatusOr<std::string> ToParameter(const v1::Scalar& scalar, DType dtype) {
  WEFT_ASSIGN_OR_RETURN(std::string bytes, ToElement(scalar, {.dtype = dtype}));
  std::string parameter(kParameterBytes, '\0');
  if (dtype >= DType::kI8 && dtype <= DType::kI64 && static_cast<int8_t>(bytes.back()) < 0) {
    std::fill_n(parameter.begin(), sizeof(int64_t), '\xff');
  }
  bytes.copy(parameter.data(), parameter.size());
  return parameter;
}

Location ToLocation(const v1::Location& message) { return {message.file(), message.line()}; }

absl::StatusOr<Module> ToModule(const v1::Module& message) {
  Module module{.location = ToLocation(message.location())};
  const auto refuse = [&](std::string_view problem, std::string_view advice) {
    return MakeError(absl::StatusCode::kInvalidArgument, {.location = module.location},
                     absl::StrCat("the module ", problem), advice);
  };
  const auto take = [&](Module::Kind kind, const std::string& content) {
    module.kind = kind;
    module.content = content;
  };
  constexpr size_t kMaxSourceBytes = 128 << 20;
  size_t source_bytes = message.source().size();
  for (const v1::Module::Header& header : message.headers()) source_bytes += header.text().size();
  if (source_bytes > kMaxSourceBytes) {
    return refuse(absl::StrCat("has over ", kMaxSourceBytes, " bytes of source and headers"),
                  "pass tables as data, or compile it ahead and send the cubin");
  }
  const bool nvcc = message.compiler() == v1::Module::NVCC;
  switch (message.content_case()) {
    case v1::Module::kSource:
      take(nvcc ? Module::Kind::kNvccSource : Module::Kind::kSource, message.source());
      break;
    case v1::Module::kPtx:
      take(Module::Kind::kPtx, message.ptx());
      break;
    case v1::Module::kCubin:
      take(Module::Kind::kCubin, message.cubin());
      break;
    case v1::Module::kLibrary:
      take(Module::Kind::kLibrary, message.library());
      break;
    default:
      return refuse("has no content", "give it source, ptx, cubin or library");
  }
  module.is_unchecked = message.unchecked();
  absl::flat_hash_set<std::string_view> header_names;
  for (const v1::Module::Header& header : message.headers()) {
    if (header.name().empty() || !header_names.insert(header.name()).second) {
      return refuse(header.name().empty() ? "has a header with no name"
                                          : "has two headers named " + Quote(header.name()),
                    "name each header once, as an #include spells it");
    }
    module.headers.push_back(
        {header.name(), header.text(), header.file().empty() ? header.name() : header.file()});
  }
  for (const auto& [name, value] : message.defines()) {
    if (!IsIdentifier(name)) {
      return refuse(absl::StrCat("defines ", Quote(name), ", which is not an identifier"),
                    "define any other macro in the source");
    }
    if (value.find_first_of("\r\n") != std::string::npos) {
      return refuse(absl::StrCat("defines ", Quote(name), " as several lines"), "keep it to one");
    }
    module.defines.emplace_back(name, value);
  }
  std::ranges::sort(module.defines);
  module.flags.assign(message.flags().begin(), message.flags().end());
  return module;
}

}  // namespace weft::check
