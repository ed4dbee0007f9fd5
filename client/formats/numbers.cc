#include "client/formats/numbers.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "base/text.h"
#include "client/formats/element.h"

namespace weft::client {

absl::StatusOr<Number> ParseReal(std::string_view text) {
  std::string word = absl::AsciiStrToLower(text);
  std::ranges::replace(word, 'd', 'e');  // Fortran writes exponents so.
  const auto parsed = word.contains('x') ? std::nullopt : ParseScalar(word, v1::F64);
  if (parsed && !parsed->ok()) return parsed->status();
  if (!parsed || (*parsed)->has_complex() || (*parsed)->has_boolean())
    return absl::InvalidArgumentError(Quoted(text) +
                                      " isn't a real number\n  write it as in -1234.5 or 1e-3");
  const v1::Scalar& scalar = **parsed;
  if (scalar.has_real()) return Number{scalar.real()};
  const long double whole = static_cast<long double>(scalar.integer()) + scalar.unsigned_integer();
  return Number{.real = std::copysign(whole, word.starts_with('-') ? -1.0L : 1.0L),
                .is_integer = true};
}

absl::Status AppendNumber(const Number& number, v1::DType dtype, std::string& bytes) {
  v1::Scalar value;
  value.set_real(static_cast<double>(number.real));
  if (number.imaginary != 0 || dtype == v1::C64 || dtype == v1::C128) {
    value.mutable_complex()->set_real(static_cast<double>(number.real));
    value.mutable_complex()->set_imaginary(number.imaginary);
  } else if (dtype <= v1::U64 && number.real == std::trunc(number.real)) {
    if (number.real >= 0 && number.real < 0x1p64L) value.set_unsigned_integer(number.real);
    if (number.real < 0 && number.real >= -0x1p63L) value.set_integer(number.real);
  }
  return AppendElement(value, dtype, bytes);
}

void ExactType::Note(const Number& number) {
  has_reals_ |= !number.is_integer;
  has_negatives_ |= number.real < 0;
  passes_f64_ |= number.is_integer && static_cast<double>(number.real) != number.real;
  passes_i64_ |= number.real >= 0x1p63L;
}

v1::DType ExactType::dtype() const {
  if (has_reals_ || !passes_f64_) return v1::F64;
  return passes_i64_ && !has_negatives_ ? v1::U64 : v1::I64;
}

}  // namespace weft::client
