#include "server/compiler/analysis/integers.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "server/compiler/ptx/lexer.h"

namespace weft::ptx {
namespace {

using Op = Expression::Op;
using Read = absl::FunctionRef<uint32_t(size_t, uint32_t)>;

bool IsInteger(Type type) {
  return type.kind != Type::Kind::kFloat && type.kind != Type::Kind::kOpaque && type.bits <= 64;
}

uint32_t Less(uint32_t a, uint32_t b, Type type, Expressions& expressions) {
  return expressions.Make(Op::kLess, 1, a, b, type.kind == Type::Kind::kSigned, type.bits);
}

uint32_t Compare(std::string_view relation, uint32_t a, uint32_t b, Type type,
                 Expressions& expressions) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::contains(names, relation);
  };
  if (is({"gt", "hi", "le", "ls"})) std::swap(a, b);
  const uint32_t test = is({"eq", "ne"}) ? expressions.Make(Op::kEqual, 1, a, b, false, type.bits)
                                         : Less(a, b, type, expressions);
  return is({"ne", "ge", "hs", "le", "ls"}) ? expressions.Not(test) : test;
}

uint32_t Multiply(const Instruction& instruction, Type type, Read read, Expressions& expressions) {
  const uint32_t bits = instruction.Has("wide") ? 2 * type.bits : type.bits;
  const uint32_t a = Extended(read(1, type.bits), type, bits, expressions);
  const uint32_t b = Extended(read(2, type.bits), type, bits, expressions);
  const uint32_t product = instruction.Has("hi")
                               ? expressions.Make(Op::kMultiplyAndShift, bits, a, b,
                                                  type.kind == Type::Kind::kSigned, bits)
                               : expressions.Make(Op::kMultiply, bits, a, b);
  return instruction.operands.size() == 3
             ? product
             : expressions.Make(Op::kAdd, bits, product, read(3, bits));
}

std::optional<uint32_t> OfOneOperand(const Instruction& instruction, Type type,
                                     uint32_t register_bits, uint32_t a, Expressions& expressions) {
  const std::string& opcode = instruction.opcode;
  if (opcode == "mov" || (opcode == "cvta" && instruction.Has("global"))) return a;
  if (opcode == "not")
    return type.bits == 1 ? expressions.Not(a) : expressions.Make(Op::kNot, type.bits, a);
  if (opcode == "cvt") {
    const std::optional<Type> to = Type::Named(instruction.modifiers[0]);
    if (!to || !IsInteger(*to) || instruction.modifiers.size() != 2) return std::nullopt;
    return Extended(Extended(a, type, to->bits, expressions), *to, register_bits, expressions);
  }
  if (opcode != "neg" && opcode != "abs") return std::nullopt;
  const uint32_t zero = expressions.Constant(0, type.bits);
  const uint32_t negated = expressions.Make(Op::kSubtract, type.bits, zero, a);
  return opcode == "neg" ? negated
                         : expressions.Choose(Op::kSelect, type.bits,
                                              Less(a, zero, type, expressions), negated, a);
}

std::optional<uint32_t> OfTwoOperands(const Instruction& instruction, Type type, uint32_t a,
                                      Read read, Expressions& expressions) {
  constexpr std::pair<std::string_view, Op> kOperations[] = {
      {"add", Op::kAdd},        {"sub", Op::kSubtract}, {"and", Op::kAnd},
      {"or", Op::kOr},          {"xor", Op::kXor},      {"shl", Op::kShiftLeft},
      {"shr", Op::kShiftRight}, {"div", Op::kDivide},   {"rem", Op::kRemainder}};
  const std::string& opcode = instruction.opcode;
  const uint32_t b = read(2, opcode == "shl" || opcode == "shr" ? 32 : type.bits);
  if (opcode == "setp" && instruction.modifiers.size() == 2)
    return Compare(instruction.modifiers[0], a, b, type, expressions);
  if (instruction.modifiers.size() != 1) return std::nullopt;
  if (opcode == "min")
    return expressions.Choose(Op::kSelect, type.bits, Less(a, b, type, expressions), a, b);
  if (opcode == "max")
    return expressions.Choose(Op::kSelect, type.bits, Less(a, b, type, expressions), b, a);
  const auto* found =
      std::ranges::find(kOperations, opcode, &std::pair<std::string_view, Op>::first);
  if (found == std::end(kOperations)) return std::nullopt;
  return expressions.Make(found->second, type.bits, a, b,
                          type.kind == Type::Kind::kSigned && found->second >= Op::kShiftRight);
}

}  // namespace

std::optional<int64_t> BitsOfNumber(std::string_view text) {
  const bool is_negative = absl::ConsumePrefix(&text, "-");
  uint64_t bits = 0;
  if (text.size() > 2 && text[0] == '0' && std::string_view("fFdD").contains(text[1]))
    return !is_negative && absl::SimpleHexAtoi(text.substr(2), &bits)
               ? std::optional(static_cast<int64_t>(bits))
               : std::nullopt;
  return IntegerIn(text).transform(
      [&](uint64_t number) { return static_cast<int64_t>(is_negative ? 0 - number : number); });
}

bool IsConverted(std::string_view literal, uint32_t bits) {
  return absl::StartsWithIgnoreCase(literal, "0f")
             ? bits != 32
             : absl::StartsWithIgnoreCase(literal, "0d") && bits != 64;
}

uint32_t Extended(uint32_t value, Type type, uint32_t register_bits, Expressions& expressions) {
  if (register_bits <= type.bits) return value;
  const bool is_signed = type.kind == Type::Kind::kSigned;
  if (const Expression& constant = expressions[value];
      constant.op == Op::kConstant && constant.bits == type.bits)
    return expressions.Constant(
        is_signed ? constant.number : constant.number & ((int64_t{1} << type.bits) - 1),
        register_bits);
  return expressions.Make(Op::kExtend, register_bits, value, 0, is_signed, type.bits);
}

std::optional<uint32_t> IntegerResultOf(const Instruction& instruction, uint32_t register_bits,
                                        Read read, Expressions& expressions) {
  const std::optional<Type> type = instruction.type();
  const size_t count = instruction.operands.size();
  if (!type || count < 2 || type->bits > 64 || type->bits == 0 || instruction.Has("sat") ||
      instruction.Has("cc") || instruction.modifiers.back().ends_with("x2")) {
    return std::nullopt;
  }
  const std::string& opcode = instruction.opcode;
  if (opcode == "selp" && count == 4)
    return expressions.Choose(Op::kSelect, type->bits, read(3, 1), read(1, type->bits),
                              read(2, type->bits));
  if (!IsInteger(*type) && opcode != "mov") return std::nullopt;
  const uint32_t a = read(1, type->bits);
  if (count == 2) return OfOneOperand(instruction, *type, register_bits, a, expressions);
  if (opcode == (count == 3 ? "mul" : "mad") && (type->bits < 64 || !instruction.Has("wide")))
    return Multiply(instruction, *type, read, expressions);
  if (count == 3) return OfTwoOperands(instruction, *type, a, read, expressions);
  if (opcode != "bfe" || type->kind != Type::Kind::kUnsigned) return std::nullopt;
  const Expression start = expressions[read(2, 32)];
  const Expression length = expressions[read(3, 32)];
  const auto is_small = [](const Expression& one) {
    return one.op == Op::kConstant && one.number >= 0 && one.number < 62;
  };
  if (!is_small(start) || !is_small(length)) return std::nullopt;
  const uint32_t shifted = expressions.Make(Op::kShiftRight, type->bits, a, read(2, 32));
  return expressions.Make(Op::kAnd, type->bits, shifted,
                          expressions.Constant((int64_t{1} << length.number) - 1, type->bits));
}

}  // namespace weft::ptx
