#include "client/formats/npy.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/npy_header.h"
#include "base/status_macros.h"
#include "client/formats/element.h"

namespace weft::client {
namespace {

constexpr uint32_t kMaxHeaderBytes = 128 << 10;
constexpr std::string_view kSaveAgain = "write it again with numpy.save";

// Where the big-endian numbers are in an element: it is a run of them, or has them in fields.
struct ByteOrder {
  uint64_t offset = 0;  // Within the record that this is a field of.
  uint64_t bytes = 0;
  uint32_t stride = 0;  // Of one number, or one record.
  bool big_endian = false;
  std::vector<ByteOrder> fields;
};

struct Header {
  v1::Layout layout;
  ByteOrder order;
  bool fortran_order = false;
};

// Sets the element type from NumPy's description. False if Weft has no such type.
bool ReadType(const YAML::Node& description, Header& header) {
  uint32_t bytes = 0;
  if (description.IsScalar()) {
    std::string_view code = description.Scalar();
    const bool big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    for (int dtype = v1::BOOL; dtype <= v1::C128; ++dtype) {
      const auto [kind, size] = FormatOfDType(dtype);
      if (kind == 'V' || code != kind + std::to_string(size)) continue;
      header.layout.set_dtype(static_cast<v1::DType>(dtype));
      header.order = {.stride = kind == 'c' ? size / 2 : size, .big_endian = big_endian};
      return true;
    }
    if (!absl::ConsumePrefix(&code, "V") || !absl::SimpleAtoi(code, &bytes)) return false;
  } else {
    for (const auto& field : description) {  // (name, type) or (name, type, shape)
      Header part;
      if (!ReadType(field[1], part)) return false;
      for (const auto& extent : field[2]) part.layout.add_shape(extent.as<int64_t>());
      const std::optional<uint64_t> size = TotalBytes(part.layout);
      part.order.offset = bytes;
      if (!size || __builtin_add_overflow(bytes, *size, &bytes)) return false;
      part.order.bytes = *size;
      if (!part.order.big_endian || *size == 0) continue;
      header.order.big_endian = true;
      header.order.fields.push_back(std::move(part.order));
    }
  }
  header.layout.set_dtype(v1::STRUCT);
  header.layout.set_struct_bytes(bytes);
  header.order.stride = bytes;
  return bytes > 0;
}

absl::StatusOr<Header> ParseHeader(std::string_view text, const std::string& file) {
  const absl::Status damaged = FileError(file, 0, "its .npy header is damaged", kSaveAgain);
  Header header;
  try {
    // The Python literal is YAML once its tuples become lists. Replacing "*" rules out aliases.
    const YAML::Node fields = YAML::Load(
        absl::StrReplaceAll(text, {{"(", "["}, {")", "]"}, {"L,", ","}, {"L)", "]"}, {"*", "_"}}));
    if (!fields["shape"].IsSequence()) return damaged;
    for (const auto& extent : fields["shape"]) header.layout.add_shape(extent.as<int64_t>());
    header.fortran_order = fields["fortran_order"].as<bool>();
    if (const YAML::Node type = fields["descr"]; !ReadType(type, header)) {
      return FileError(
          file, 0,
          absl::StrCat("Weft has no type for its elements, ",
                       type.IsScalar() ? Quoted(type.Scalar()) : "records of these fields"),
          "save booleans, integers, floats, complex numbers, or records of those");
    }
  } catch (const YAML::Exception&) {
    return damaged;
  }
  if (!TotalBytes(header.layout)) return damaged;
  if (header.layout.shape_size() > kMaxRank) {
    return FileError(file, 0, absl::StrCat("it has ", header.layout.shape_size(), " dimensions"),
                     absl::StrCat("reshape it to at most ", kMaxRank));
  }
  return header;
}

void SwapBytes(const ByteOrder& order, char* begin, uint64_t bytes) {
  for (char* at = begin; at != begin + bytes; at += order.stride) {
    if (order.fields.empty()) std::reverse(at, at + order.stride);
    for (const ByteOrder& field : order.fields) SwapBytes(field, at + field.offset, field.bytes);
  }
}

std::string ToRowMajor(const Array& array) {
  const size_t element = ElementBytes(array.layout);
  const auto& shape = array.layout.shape();
  std::vector<size_t> strides = {element};
  for (const int64_t extent : shape) strides.push_back(strides.back() * extent);
  std::vector<int64_t> index(shape.size());
  std::string bytes;
  bytes.reserve(array.bytes.size());
  for (size_t from = 0; bytes.size() < array.bytes.size();) {
    bytes.append(array.bytes, from, element);
    for (int d = shape.size() - 1; d >= 0; --d) {
      from += strides[d];
      if (++index[d] < shape[d]) break;
      from -= strides[d + 1];
      index[d] = 0;
    }
  }
  return bytes;
}

}  // namespace

absl::StatusOr<Array> ReadNpy(const File& file) {
  WEFT_ASSIGN_OR_RETURN(std::ifstream in, OpenFile(file));
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(file.path(), error);
  if (error) return FileError(file.name, 0, "this isn't a regular file");
  return ReadNpy(file.name, size,
                 [&](char* to, size_t count) { return in.read(to, count).gcount(); });
}

absl::StatusOr<Array> ReadNpy(const std::string& name, uint64_t size,
                              absl::FunctionRef<size_t(char*, size_t)> read) {
  const auto fault = [&](std::string_view problem, std::string_view advice = "") {
    return FileError(name, 0, problem, advice);
  };
  uint64_t left = size;
  const auto take = [&](uint64_t count) {
    std::string bytes;
    bytes.resize_and_overwrite(
        std::min(count, left),
        [&, wanted = std::min(count, left)](char* to, size_t) { return read(to, wanted); });
    left -= bytes.size();
    return bytes;
  };
  const auto truncated = [&](std::string_view how) {
    return fault(absl::StrCat("the file is truncated: ", how), kSaveAgain);
  };

  const std::string start = take(8);
  if (!kNpyMagic.starts_with(start.substr(0, kNpyMagic.size()))) {
    return fault(
        "this isn't an .npy file",
        "write it with numpy.save, or name it .csv, .mtx or .safetensors if it is one of those");
  }
  if (start.size() < 8 || left < 4) return truncated("it ends within its header");
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3) {
    return fault(absl::StrCat("there is no .npy version ", version), kSaveAgain);
  }
  uint32_t header_bytes = 0;
  take(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&header_bytes), sizeof(header_bytes));
  if (header_bytes > left) return truncated("it ends within its header");
  if (header_bytes > kMaxHeaderBytes) return fault("its header is over 128 KiB");
  WEFT_ASSIGN_OR_RETURN(const Header header, ParseHeader(take(header_bytes), name));

  const uint64_t needed = *TotalBytes(header.layout);
  const std::string sizes =
      absl::StrCat(LayoutName(header.layout), " needs ", needed, " bytes, and it has ", left);
  if (left < needed) return truncated(sizes);
  if (left > needed) return fault("the file is too long: " + sizes, "save one array in a file");
  if (needed > MaxDataFileBytes()) {
    return fault(absl::StrCat(LayoutName(header.layout), " is more than this machine's memory"),
                 "split it into several arrays");
  }
  Array array{header.layout, take(needed)};
  if (array.bytes.size() < needed) return fault("reading it failed part way");
  if (header.order.big_endian) SwapBytes(header.order, array.bytes.data(), needed);
  if (header.fortran_order && needed > 0) array.bytes = ToRowMajor(array);
  if (array.layout.dtype() == v1::BOOL) {
    for (char& byte : array.bytes) byte = byte != 0;
  }
  return array;
}

bool TakeType(const v1::Layout& wanted, Array& array) {
  if (wanted.dtype() == v1::BF16 && array.layout.dtype() == v1::F32) {
    std::string narrow;
    v1::Scalar scalar;
    for (const float value : array.As<float>()) {
      scalar.set_real(value);
      if (!AppendElement(scalar, v1::BF16, narrow).ok()) return false;
    }
    array.bytes = std::move(narrow);
  } else {
    // NumPy's extensions save bfloat16 as two raw bytes.
    const bool is_raw = wanted.dtype() == v1::BF16 && array.layout.dtype() != v1::BF16;
    const v1::DType saved = is_raw ? v1::STRUCT : wanted.dtype();
    if (array.layout.dtype() != saved || ElementBytes(array.layout) != ElementBytes(wanted)) {
      return false;
    }
  }
  array.layout.set_dtype(wanted.dtype());
  array.layout.set_struct_name(wanted.struct_name());
  array.layout.set_struct_bytes(wanted.struct_bytes());
  return true;
}

absl::Status WriteNpy(const File& file, const v1::Layout& layout, std::string_view bytes) {
  const v1::DType written = layout.dtype() == v1::BF16 ? v1::F32 : layout.dtype();
  std::ofstream out(file.path(), std::ios::binary);
  const std::vector<int64_t> shape(layout.shape().begin(), layout.shape().end());
  out << NpyHeader(FormatOfDType(written, layout.struct_bytes()), shape, NpySpelling::kNumPy);
  if (layout.dtype() == v1::BF16) {
    std::string wide(2 * bytes.size(), '\0');  // A bf16 is the upper half of an f32.
    for (size_t at = 0; at < bytes.size(); at += 2) bytes.copy(&wide[2 * at + 2], 2, at);
    out << wide;
  } else {
    out << bytes;
  }
  out.close();
  if (out) return absl::OkStatus();
  return FileError(file.name, 0, absl::StrCat("can't write it: ", std::strerror(errno)));
}

}  // namespace weft::client
