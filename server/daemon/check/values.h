// Converts types, layouts, scalars and modules from their messages, and layouts back. An error here
// says what is wrong, and leaves it to the caller to say where.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "core/graph/kernel.h"
#include "core/graph/layout.h"
#include "weft/v1/graph.pb.h"

namespace weft::check {

constexpr int64_t kMaxArrayBytes = int64_t{1} << 56;
constexpr int64_t kMaxTiles = 1 << 22;

// Accepts any type but STRUCT.
absl::StatusOr<DType> ToScalarType(v1::DType dtype);

absl::StatusOr<Layout> ToLayout(const v1::Layout& message);
void FromLayout(const Layout& layout, v1::Layout& message);

// Returns the bytes of one element. A float is rounded to the nearest, but never to infinity.
absl::StatusOr<std::string> ToElement(const v1::Scalar& scalar, const ElementType& type);

// Like ToElement, but extends the bytes to kParameterBytes.
absl::StatusOr<std::string> ToParameter(const v1::Scalar& scalar, DType dtype);

Location ToLocation(const v1::Location& message);

// Converts a module that has its content, rather than an id. These errors do have a location.
absl::StatusOr<Module> ToModule(const v1::Module& message);

template <typename T>
std::string BytesOf(const T& value) {
  return std::string(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace weft::check
