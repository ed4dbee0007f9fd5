#include "server/compiler/translate/types.h"

#include <bit>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/compiler/ptx/lexer.h"

namespace weft::ptx {
namespace {

constexpr std::pair<std::string_view, CppType> kTypes[] = {
    {"pred", kPredicate},
    {"u8", {"U8", 8}},
    {"u16", {"U16", 16}},
    {"u32", kU32},
    {"u64", kU64},
    {"u128", {"U128", 128}},
    {"s8", {"S8", 8, false, true}},
    {"s16", {"S16", 16, false, true}},
    {"s32", kS32},
    {"s64", {"S64", 64, false, true}},
    {"f16", {"F16", 16, true}},
    {"bf16", {"Bf16", 16, true}},
    {"f32", {"F32", 32, true}},
    {"f64", {"F64", 64, true}},
    {"f16x2", {"U32", 32, true, false, "F16"}},
    {"bf16x2", {"U32", 32, true, false, "Bf16"}},
    {"u16x2", {"U32", 32, false, false, "U16"}},
    {"s16x2", {"U32", 32, false, true, "S16"}}};

}  // namespace

std::optional<CppType> CppType::Named(std::string_view modifier) {
  if (uint32_t bits = 0; modifier.starts_with('b') && absl::SimpleAtoi(modifier.substr(1), &bits)) {
    return Integer(bits);
  }
  for (const auto& [name, type] : kTypes) {
    if (name == modifier) return type;
  }
  return std::nullopt;
}

std::optional<CppType> CppType::Holding(Type type) {
  if (type.kind == Type::Kind::kPredicate) return kPredicate;
  if (type.kind == Type::Kind::kOpaque) return std::nullopt;
  const bool is_native = type.kind == Type::Kind::kFloat && type.bits >= 32;
  return is_native ? Named(absl::StrCat("f", type.bits)) : Integer(type.bits);
}

std::optional<CppType> CppType::Integer(uint32_t bits, bool is_signed) {
  return Named(absl::StrCat(is_signed ? "s" : "u", bits));
}

std::string Reinterpret(std::string_view value, const CppType& from, const CppType& to) {
  if (from.name == to.name) return std::string(value);
  // A cast is quicker to compile than a call.
  return from.is_float || to.is_float
             ? absl::StrCat("As<", to.name, ", ", from.name, ">(", value, ")")
             : absl::StrCat(to.name, "(", from.name, "(", value, "))");
}

std::optional<std::string> NumberAs(std::string_view number, const CppType& type) {
  const bool is_negative = absl::ConsumePrefix(&number, "-");
  const bool is_real = type.is_float && type.element.empty();
  const char form = number.size() > 2 && number[0] == '0' ? absl::ascii_tolower(number[1]) : ' ';
  std::string real;
  uint64_t bits = 0;
  if (double value = 0;
      (form == 'f' || form == 'd') && absl::SimpleHexAtoi(number.substr(2), &bits)) {
    real = absl::StrCat(form == 'f' ? "As<F32>(U32(" : "As<F64>(U64(", bits, "U))");
  } else if (const std::optional<uint64_t> integer = IntegerIn(number)) {
    const std::string whole = absl::StrCat("S64(", is_negative ? 0 - *integer : *integer, "U)");
    return is_real ? absl::StrCat("Cvt<0, ", type.name, ">(", whole, ")")
                   : absl::StrCat(type.name, "(", whole, ")");
  } else if (absl::SimpleAtod(number, &value)) {
    real = absl::StrCat("As<F64>(U64(", std::bit_cast<uint64_t>(value), "U))");
  } else {
    return std::nullopt;
  }
  if (is_negative) real.insert(0, "-");
  if (type.name == (form == 'f' ? "F32" : "F64")) return real;
  return absl::StrCat(is_real ? "Cvt<0, " : "As<", type.name, ">(", real, ")");
}

}  // namespace weft::ptx
