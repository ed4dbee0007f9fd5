#include "server/compiler/lift/arithmetic.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/compiler/ptx/instruction_set.h"

namespace weft::ptx {
namespace {

using Kind = Type::Kind;

constexpr Type kPredicate = {Kind::kPredicate, 1};
constexpr Type kCount = {Kind::kUnsigned, 32};

// In a formula, @a, @b and @c are the operands, and @A and @B the first two as plain numbers of the
// instruction's type.
struct Rule {
  std::string_view name;  // With all modifiers but the type.
  std::string_view formula;
};

constexpr Rule kIntegerRules[] = {{"add", "@a + @b"},
                                  {"sub", "@a - @b"},
                                  {"neg", "0 - @a"},
                                  {"mul.lo", "@a * @b"},
                                  {"mad.lo", "@a * @b + @c"},
                                  {"shl", "weft::ShiftLeft(@a, @b)"},
                                  {"shr", "weft::ShiftRight(@A, @b)"},
                                  {"and", "@a & @b"},
                                  {"or", "@a | @b"},
                                  {"xor", "@a ^ @b"},
                                  {"not", "~@a"},
                                  {"div", "weft::Divide(@A, @B)"},
                                  {"rem", "weft::Remainder(@A, @B)"},
                                  {"min", "@A < @B ? @a : @b"},
                                  {"max", "@A < @B ? @b : @a"}};

// Their results, and their third operands, have 64 bits.
constexpr Rule kWideRules[] = {{"mul.wide", "weft::U64(@A) * weft::U64(@B)"},
                               {"mad.wide", "weft::U64(@A) * weft::U64(@B) + @c"}};

constexpr Rule kPredicateRules[] = {
    {"and", "@a & @b"}, {"or", "@a | @b"}, {"xor", "@a ^ @b"}, {"not", "!@a"}};

// The source is compiled with no contraction, so each of these rounds by itself.
constexpr Rule kFloatRules[] = {
    {"add.rn", "weft::Bits(@A + @B)"},   {"sub.rn", "weft::Bits(@A - @B)"},
    {"mul.rn", "weft::Bits(@A * @B)"},   {"div.rn", "weft::Bits(@A / @B)"},
    {"sqrt.rn", "weft::Bits(sqrt(@A))"}, {"fma.rn", "weft::Bits(fma(@A, @B, weft::Real(@c)))"}};

constexpr Rule kComparisons[] = {{"setp.eq", "@A == @B"},         {"setp.lt", "@A < @B"},
                                 {"setp.le", "@A <= @B"},         {"setp.gt", "@A > @B"},
                                 {"setp.ge", "@A >= @B"},         {"setp.lo", "@A < @B"},
                                 {"setp.ls", "@A <= @B"},         {"setp.hi", "@A > @B"},
                                 {"setp.hs", "@A >= @B"},         {"setp.ne", "@A < @B || @A > @B"},
                                 {"setp.lt.or", "(@A < @B) | @c"}};

struct Form {
  std::string_view formula;
  Type result;
  std::array<Type, 3> operands;
};

std::optional<Form> FormOf(const Instruction& instruction, Type type) {
  const auto& modifiers = instruction.modifiers;
  std::string name = instruction.opcode;
  for (const std::string& modifier : std::span(modifiers).first(modifiers.size() - 1))
    absl::StrAppend(&name, ".", modifier);
  const auto find = [&](std::span<const Rule> rules, Type result, Type second,
                        Type third) -> std::optional<Form> {
    const auto rule = std::ranges::find(rules, name, &Rule::name);
    if (rule == rules.end()) return std::nullopt;
    return Form{rule->formula, result, {type, second, third}};
  };
  if (name == "mov" || name == "cvta.to.global" || name == "cvta.global")
    return Form{"@a", type, {type}};
  if (name == "selp") return Form{"@c ? @a : @b", type, {type, type, kPredicate}};
  if (type.kind == Kind::kPredicate) return find(kPredicateRules, type, type, type);
  if (type.kind == Kind::kFloat && modifiers.back() != "f32" && modifiers.back() != "f64")
    return std::nullopt;
  if (modifiers.back().ends_with("x2")) return std::nullopt;
  if (name == "setp.ne" && type.kind != Kind::kFloat)
    return Form{"@A != @B", kPredicate, {type, type}};
  if (instruction.opcode == "setp") return find(kComparisons, kPredicate, type, kPredicate);
  if (type.kind == Kind::kFloat) return find(kFloatRules, type, type, type);
  if (type.bits < 32) return std::nullopt;
  if (instruction.Has("wide") && type.bits == 32)
    return find(kWideRules, {type.kind, 64}, type, {type.kind, 64});
  return find(kIntegerRules, type, name == "shl" || name == "shr" ? kCount : type, type);
}

std::optional<std::string> LiftConversion(const Instruction& instruction, Type from,
                                          LiftedNames& names) {
  const std::optional<Type> to = Type::Named(instruction.modifiers[0]);
  if (instruction.modifiers.size() != 2 || instruction.operands.size() != 2 || !to ||
      to->kind == Kind::kFloat || from.kind == Kind::kFloat)
    return std::nullopt;
  const std::optional<std::string> value = names.Read(instruction.operands[1], from);
  if (!value) return std::nullopt;
  return names.Write(instruction.operands[0],
                     Resized(*value, from.bits, to->bits, from.kind == Kind::kSigned), *to);
}

}  // namespace

std::optional<std::string> LiftArithmetic(const Instruction& instruction, LiftedNames& names) {
  const std::vector<Operand>& operands = instruction.operands;
  if (instruction.opcode == "weft" && operands.size() == kIndexOperands) {
    return LiftArithmetic(
        {.opcode = "mad",
         .modifiers = {"lo", "s64"},
         .operands = {operands[0], operands[kIndexOperand], operands[kStrideOperand], operands[1]}},
        names);
  }
  const std::optional<Type> type = instruction.type();
  if (!type || type->kind == Kind::kOpaque || type->bits > 64 || operands.size() > 4)
    return std::nullopt;
  if (instruction.opcode == "cvt") return LiftConversion(instruction, *type, names);
  const std::optional<Form> form = FormOf(instruction, *type);
  if (!form || operands.empty()) return std::nullopt;

  std::array<std::string, 3> values;
  for (size_t at = 0; at < values.size(); ++at) {
    const char letter = static_cast<char>('a' + at);
    const bool is_used = form->formula.contains(std::string{'@', letter}) ||
                         form->formula.contains(std::string{'@', absl::ascii_toupper(letter)});
    if (is_used != (at + 1 < operands.size())) return std::nullopt;
    if (!is_used) continue;
    const std::optional<std::string> value = names.Read(operands[at + 1], form->operands[at]);
    if (!value) return std::nullopt;
    values[at] = *value;
  }
  const std::string own = type->kind == Kind::kFloat
                              ? "weft::Real"
                              : IntegerType(type->bits, type->kind == Kind::kSigned);
  return names.Write(
      operands[0],
      absl::StrReplaceAll(form->formula, {{"@a", values[0]},
                                          {"@b", values[1]},
                                          {"@c", values[2]},
                                          {"@A", absl::StrCat(own, "(", values[0], ")")},
                                          {"@B", absl::StrCat(own, "(", values[1], ")")}}),
      form->result);
}

}  // namespace weft::ptx
