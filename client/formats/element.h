// Converts single values between text, Scalar messages and the bytes of array elements.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/v1/data.pb.h"

namespace weft::client {

// Accepts Weft's names of types and NumPy's, in upper or lower case.
std::optional<v1::DType> ParseDType(std::string_view name);
inline constexpr std::string_view kDTypeNames =
    "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128";

inline bool IsInteger(v1::DType dtype) { return dtype >= v1::I8 && dtype <= v1::U64; }

// Returns nullopt if the text isn't a number, true or false, and an error if no type can hold it.
std::optional<absl::StatusOr<v1::Scalar>> ParseScalar(std::string_view text,
                                                      v1::DType wanted = v1::DTYPE_UNSPECIFIED);

// Fails if the value doesn't fit. Floats are rounded, but never to an infinity.
absl::Status AppendElement(const v1::Scalar& value, v1::DType dtype, std::string& bytes);

// PrintElement appends the shortest text that reads back as the same value of its type. JSON has
// NaN and the infinities as strings, a complex value as {"re": 1, "im": 2}, and a struct as a
// string of hex digits.
enum class Notation : uint8_t { kPlain, kJson };
void PrintElement(std::string_view bytes, v1::DType dtype, Notation notation, std::string& text);

}  // namespace weft::client
