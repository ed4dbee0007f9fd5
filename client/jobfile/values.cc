#include "client/jobfile/values.h"

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/yaml_packed.h"
#include "client/formats/element.h"

namespace weft::client {
namespace {

constexpr int64_t kMaxStructBytes = 1 << 20;
constexpr uint64_t kMaxValuesBytes = 240 << 20;

v1::Scalar ReadStruct(const Node& node, const v1::Layout& type) {
  v1::Scalar value;
  if (node.Text("0, or the struct's bytes in hex") == "0") {
    value.mutable_raw()->resize(type.struct_bytes());
  } else if (!absl::HexStringToBytes(node.text, value.mutable_raw()) ||
             value.raw().size() != type.struct_bytes()) {
    node.Refuse(absl::StrCat(Quoted(node.text), " isn't a value of ", type.struct_name()),
                absl::StrCat("write 0, or its bytes as ", 2 * type.struct_bytes(), " hex digits"));
  }
  return value;
}

v1::Scalar ReadUnchecked(const Node& node, v1::DType dtype, Names& names) {
  v1::Scalar value;
  if (node.kind == Node::kMap) {
    node.AllowOnly("re im");
    const auto part = [&](std::string_view key) {
      const Node& text = node.Need(key, "a complex value is {re: 1, im: 2}");
      text.Text("a real number");
      Array real;
      const absl::Status status =
          AppendElement(ReadUnchecked(text, dtype, names), v1::F64, real.bytes);
      if (!status.ok()) text.Refuse(status);
      return real.As<double>()[0];
    };
    value.mutable_complex()->set_real(part("re"));
    value.mutable_complex()->set_imaginary(part("im"));
    return value;
  }
  if (auto number = ParseScalar(node.Text("a number"), dtype))
    return node.Unwrap(*std::move(number));
  if (!IsInteger(dtype) && node.text.contains('/')) {
    node.Refuse(Quoted(node.text) + " would divide integers, and drop the fraction",
                "write the number itself");
  }
  try {
    value.set_integer(Evaluate(node, names));
  } catch (Refusal& refusal) {
    if (refusal.subject.empty() && refusal.code == absl::StatusCode::kInvalidArgument) {
      refusal.problem = "expected a number or an integer expression: " + refusal.problem;
    }
    throw;
  }
  return value;
}

v1::Scalar ReadInto(const Node& node, const v1::Layout& type, Names& names, std::string& bytes) {
  if (type.dtype() == v1::STRUCT) {
    v1::Scalar value = ReadStruct(node, type);
    bytes += value.raw();
    return value;
  }
  v1::Scalar value = ReadUnchecked(node, type.dtype(), names);
  if (type.dtype() == v1::DTYPE_UNSPECIFIED) return value;
  const absl::Status status = AppendElement(value, type.dtype(), bytes);
  if (!status.ok()) node.Refuse(status);
  return value;
}

// Adds the lengths of the list, of its first item, and so on.
void AddShape(const Node& node, std::vector<int64_t>& shape) {
  if (!IsList(node)) return;
  shape.push_back(static_cast<int64_t>(Length(node)));
  ForEachItem(node, [&](const Node& first) {
    AddShape(first, shape);
    return false;
  });
}

void ForEachElement(const Node& node, std::span<const int64_t> shape,
                    absl::FunctionRef<void(const Node&)> visit) {
  if (shape.empty() ? IsList(node) : !IsList(node) || Length(node) != shape[0]) {
    node.Refuse("the values aren't rectangular",
                shape.empty() ? "expected a number here, as in the first row"
                              : absl::StrCat("expected a list of ", shape[0], ", like the first"));
  }
  if (shape.empty()) return visit(node);
  ForEachItem(node, [&](const Node& item) {
    ForEachElement(item, shape.subspan(1), visit);
    return true;
  });
}

v1::DType WidestType(const Node& node, std::span<const int64_t> shape, Names& names) {
  v1::DType widest = std::ranges::contains(shape, 0) ? v1::F64 : v1::BOOL;
  ForEachElement(node, shape, [&](const Node& element) {
    const v1::Scalar value = ReadUnchecked(element, v1::DTYPE_UNSPECIFIED, names);
    widest = std::max(widest, value.has_complex()   ? v1::C128
                              : value.has_real()    ? v1::F64
                              : value.has_boolean() ? v1::BOOL
                                                    : v1::I64);
  });
  return widest;
}

}  // namespace

v1::DType ReadDType(const Node& node) {
  if (const std::optional<v1::DType> dtype = ParseDType(node.Text("a type"))) return *dtype;
  node.Refuse("unknown type " + Quoted(node.text), absl::StrCat("the types are ", kDTypeNames));
}

v1::Layout ReadElementType(const Node& node, Names& names) {
  if (node.kind != Node::kMap) return MakeLayout(ReadDType(node));
  constexpr std::string_view kExample = "a struct type is {struct: Particle, bytes: 16}";
  node.AllowOnly("struct bytes");
  v1::Layout type = MakeLayout(v1::STRUCT);
  type.set_struct_name(node.Need("struct", kExample).Text("the struct's C++ name"));
  const int64_t bytes = Evaluate(node.Need("bytes", kExample), names);
  if (bytes < 1 || bytes > kMaxStructBytes) {
    node.Refuse(absl::StrCat("a struct can't have ", bytes, " bytes"), "give its sizeof");
  }
  type.set_struct_bytes(bytes);
  return type;
}

v1::Scalar ReadScalar(const Node& node, const v1::Layout& type, Names& names) {
  std::string bytes;
  return ReadInto(node, type, names, bytes);
}

Array ReadArray(const Node& node, const v1::Layout& type, Names& names) {
  std::vector<int64_t> shape;
  AddShape(node, shape);
  if (shape.size() > kMaxRank)
    node.Refuse(absl::StrCat("an array has at most ", kMaxRank, " dimensions"));
  // A ragged list may claim a huge shape, so that is the error to report first.
  ForEachElement(node, shape, [](const Node&) {});

  Array array{type};
  array.layout.mutable_shape()->Assign(shape.begin(), shape.end());
  if (type.dtype() == v1::DTYPE_UNSPECIFIED) array.layout.set_dtype(WidestType(node, shape, names));
  if (TotalBytes(array.layout) > kMaxValuesBytes) {
    node.Refuse(absl::StrCat("the values pass ", kMaxValuesBytes >> 20, " MiB"),
                "use fill or file");
  }
  ForEachElement(node, shape,
                 [&](const Node& element) { ReadInto(element, array.layout, names, array.bytes); });
  return array;
}

}  // namespace weft::client
