#include "client/formats/element.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/scalar.h"
#include "client/transport/array.h"

namespace weft::client {
namespace {

constexpr std::pair<std::string_view, v1::DType> kNumPyNames[] = {
    {"bool_", v1::BOOL},    {"int8", v1::I8},         {"int16", v1::I16},   {"int32", v1::I32},
    {"int64", v1::I64},     {"uint8", v1::U8},        {"uint16", v1::U16},  {"uint32", v1::U32},
    {"uint64", v1::U64},    {"float16", v1::F16},     {"half", v1::F16},    {"bfloat16", v1::BF16},
    {"float32", v1::F32},   {"single", v1::F32},      {"float64", v1::F64}, {"double", v1::F64},
    {"complex64", v1::C64}, {"complex128", v1::C128}, {"f2", v1::F16},      {"f4", v1::F32},
    {"f8", v1::F64},
};

template <typename T>
T Load(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

// Takes a real number, with its sign, off the front of lower-case text.
std::optional<double> TakeReal(std::string_view& text, bool single, bool& too_large) {
  const bool negative = absl::ConsumePrefix(&text, "-");
  if (!negative) absl::ConsumePrefix(&text, "+");
  if (text.starts_with(".inf") || text.starts_with(".nan")) text.remove_prefix(1);
  if (text.starts_with('-') || text.starts_with("0x")) return std::nullopt;
  double value = 0;
  const auto [end, error] = absl::from_chars(text.begin(), text.end(), value);
  if (error == std::errc::invalid_argument) return std::nullopt;
  too_large |= error == std::errc::result_out_of_range && value > 1;
  // Parse a float directly, since going through a double would round it twice.
  if (float narrow = 0; single && absl::from_chars(text.begin(), end, narrow).ec == std::errc()) {
    value = narrow;
  }
  text.remove_prefix(end - text.begin());
  return negative ? -value : value;
}

std::optional<v1::Scalar> ParseInteger(std::string_view text) {
  const bool negative = absl::ConsumePrefix(&text, "-");
  if (!negative) absl::ConsumePrefix(&text, "+");
  const int base = absl::ConsumePrefix(&text, "0x")   ? 16
                   : absl::ConsumePrefix(&text, "0o") ? 8
                   : absl::ConsumePrefix(&text, "0b") ? 2
                                                      : 10;
  uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size, base);
  constexpr uint64_t kSignBit = uint64_t{1} << 63;
  if (error != std::errc() || end != text.end() || (negative && size > kSignBit)) {
    return std::nullopt;
  }
  v1::Scalar value;
  if (negative || size < kSignBit) {
    value.set_integer(static_cast<int64_t>(negative ? 0 - size : size));
  } else {
    value.set_unsigned_integer(size);
  }
  return value;
}

std::string Spelling(const v1::Scalar& value) {
  if (value.has_integer()) return absl::StrCat(value.integer());
  if (value.has_unsigned_integer()) return absl::StrCat(value.unsigned_integer());
  std::string text;
  if (value.has_complex()) {
    const auto parts = BytesOf<double>({value.complex().real(), value.complex().imaginary()});
    PrintElement(parts, v1::C128, Notation::kPlain, text);
  } else {
    PrintElement(BytesOf<double>({value.real()}), v1::F64, Notation::kPlain, text);
  }
  return text;
}

absl::Status DoesNotFit(const v1::Scalar& value, v1::DType dtype, std::string_view why) {
  return absl::InvalidArgumentError(
      absl::StrCat(Spelling(value), " doesn't fit ", DTypeName(dtype), why));
}

// Returns the double with the fewest digits that rounds to the same element as `value`.
double FewestDigits(double value, v1::DType dtype) {
  if (value == std::trunc(value) && std::abs(value) < 1e5) return value;
  std::string wanted;
  AppendScalar(value, 0, dtype, wanted);
  for (int decimals = 0;; ++decimals) {
    const std::string text = absl::StrFormat("%.*e", decimals, value);
    double read = 0;
    absl::from_chars(text.data(), text.data() + text.size(), read);
    if (std::string found; AppendScalar(read, 0, dtype, found) && found == wanted) return read;
  }
}

void PrintReal(double value, v1::DType dtype, Notation notation, std::string& text) {
  const bool json = notation == Notation::kJson;
  char digits[32];
  if (std::isnan(value)) {
    text += json ? "\"NaN\"" : "nan";
  } else if (std::isinf(value)) {
    text += value > 0 ? (json ? "\"Infinity\"" : "inf") : (json ? "\"-Infinity\"" : "-inf");
  } else if (value == 0 && std::signbit(value)) {
    text += "-0.0";  // Many readers take -0 for the integer.
  } else if (dtype == v1::F32) {
    text.append(digits, std::to_chars(digits, std::end(digits), static_cast<float>(value)).ptr);
  } else {
    if (dtype != v1::F64) value = FewestDigits(value, dtype);
    text.append(digits, std::to_chars(digits, std::end(digits), value).ptr);
  }
}

void PrintComplex(std::string_view bytes, v1::DType part, Notation notation, std::string& text) {
  std::string real;
  std::string imaginary;
  PrintElement(bytes.substr(0, bytes.size() / 2), part, notation, real);
  PrintElement(bytes.substr(bytes.size() / 2), part, notation, imaginary);
  if (notation == Notation::kJson) {
    absl::StrAppend(&text, "{\"re\": ", real, ", \"im\": ", imaginary, "}");
  } else {
    absl::StrAppend(&text, real, imaginary.starts_with('-') ? "" : "+", imaginary, "j");
  }
}

}  // namespace

std::optional<v1::DType> ParseDType(std::string_view name) {
  v1::DType dtype = v1::DTYPE_UNSPECIFIED;
  if (v1::DType_Parse(absl::AsciiStrToUpper(name), &dtype) && dtype != v1::DTYPE_UNSPECIFIED &&
      dtype != v1::STRUCT) {
    return dtype;
  }
  const std::string lower = absl::AsciiStrToLower(name);
  for (const auto& [numpy_name, numpy_dtype] : kNumPyNames) {
    if (lower == numpy_name) return numpy_dtype;
  }
  return std::nullopt;
}

std::optional<absl::StatusOr<v1::Scalar>> ParseScalar(std::string_view text, v1::DType wanted) {
  std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  v1::Scalar value;
  if (lower == "true" || lower == "false") {
    value.set_boolean(lower == "true");
    return value;
  }
  if (const size_t at = lower.find('_'); at != lower.npos && at > 0) {
    if (absl::ascii_isdigit(lower[at - 1])) std::erase(lower, '_');  // 1_000_000
  }
  const bool negative_zero = lower == "-0" && wanted >= v1::F16;
  if (auto integer = ParseInteger(lower); integer && !negative_zero) return *std::move(integer);

  std::string_view rest = lower;
  const bool single = wanted == v1::F32 || wanted == v1::C64;
  bool too_large = false;
  const std::optional<double> first = TakeReal(rest, single, too_large);
  if (!first) return std::nullopt;
  if (rest.empty()) {
    value.set_real(*first);
  } else if (rest == "j") {
    value.mutable_complex()->set_imaginary(*first);
  } else {
    std::erase(lower, ' ');
    rest = lower;
    if (TakeReal(rest, single, too_large) != first && !std::isnan(*first)) return std::nullopt;
    if (!rest.starts_with('+') && !rest.starts_with('-')) return std::nullopt;
    const std::optional<double> second = TakeReal(rest, single, too_large);
    if (!second || rest != "j") return std::nullopt;
    value.mutable_complex()->set_real(*first);
    value.mutable_complex()->set_imaginary(*second);
  }
  if (too_large) {
    return absl::InvalidArgumentError(absl::StrCat(text.substr(0, 40), " doesn't fit any type"));
  }
  return value;
}

absl::Status AppendElement(const v1::Scalar& value, v1::DType dtype, std::string& bytes) {
  ExactReal real = value.has_complex() ? value.complex().real() : value.real();
  if (value.has_boolean()) real = value.boolean();
  if (value.has_integer()) real = value.integer();
  if (value.has_unsigned_integer()) real = value.unsigned_integer();
  const auto [kind, size] = FormatOfDType(dtype);
  if (dtype == v1::BOOL || IsInteger(dtype)) {
    // From 2^53 on, a real may not be the integer that was written.
    const bool exact = !value.has_complex() && std::abs(value.real()) < 0x1p53;
    if (exact && AppendScalar(real, 0, dtype, bytes)) return absl::OkStatus();
    const absl::int128 most = (absl::int128(1) << (kind == 'b' ? 1 : size * 8 - (kind == 'i'))) - 1;
    const absl::int128 least = kind == 'i' ? -most - 1 : 0;
    return DoesNotFit(value, dtype,
                      absl::StrFormat(", which holds the integers from %d to %d", least, most));
  }
  if (value.has_complex() && kind != 'c') return DoesNotFit(value, dtype, ", which is real");
  if (AppendScalar(real, value.complex().imaginary(), dtype, bytes)) return absl::OkStatus();
  return DoesNotFit(value, dtype, ": it would become infinite");
}

void PrintElement(std::string_view bytes, v1::DType dtype, Notation notation, std::string& text) {
  switch (dtype) {
    case v1::BOOL:
      return absl::StrAppend(&text, bytes[0] != 0 ? "true" : "false");
    case v1::I8:
      return absl::StrAppend(&text, int{Load<int8_t>(bytes)});
    case v1::I16:
      return absl::StrAppend(&text, Load<int16_t>(bytes));
    case v1::I32:
      return absl::StrAppend(&text, Load<int32_t>(bytes));
    case v1::I64:
      return absl::StrAppend(&text, Load<int64_t>(bytes));
    case v1::U8:
      return absl::StrAppend(&text, int{Load<uint8_t>(bytes)});
    case v1::U16:
      return absl::StrAppend(&text, Load<uint16_t>(bytes));
    case v1::U32:
      return absl::StrAppend(&text, Load<uint32_t>(bytes));
    case v1::U64:
      return absl::StrAppend(&text, Load<uint64_t>(bytes));
    case v1::F16:
      return PrintReal(Load<_Float16>(bytes), dtype, notation, text);
    case v1::BF16:
      return PrintReal(std::bit_cast<float>(uint32_t{Load<uint16_t>(bytes)} << 16), dtype, notation,
                       text);
    case v1::F32:
      return PrintReal(Load<float>(bytes), dtype, notation, text);
    case v1::F64:
      return PrintReal(Load<double>(bytes), dtype, notation, text);
    case v1::C64:
    case v1::C128:
      return PrintComplex(bytes, dtype == v1::C64 ? v1::F32 : v1::F64, notation, text);
    default:
      const char* quote = notation == Notation::kJson ? "\"" : "";
      return absl::StrAppend(&text, quote, absl::BytesToHexString(bytes), quote);
  }
}

}  // namespace weft::client
