#include "server/compiler/analysis/values.h"

#include <algorithm>
#include <bit>

#include "absl/strings/strip.h"
#include "server/compiler/analysis/polynomials.h"
#include "server/compiler/ptx/lexer.h"
#include "server/compiler/ptx/names.h"

namespace weft::ptx {
namespace {

using MaybeValue = std::optional<Value>;

constexpr size_t kMaxConditions = 48;

bool IsInteger(Type type) {
  return type.kind == Type::Kind::kBits || type.kind == Type::Kind::kSigned ||
         type.kind == Type::Kind::kUnsigned;
}

// Returns false if that makes it too long.
bool Require(Condition& all, const Condition& more) {
  for (const Polynomial& one : more) {
    const auto same = [&](const Polynomial& other) {
      return Sum(one, other, -1).transform(&Polynomial::empty) == true;
    };
    if (AsConstant(one).value_or(-1) < 0 && std::ranges::none_of(all, same)) all.push_back(one);
  }
  return all.size() <= kMaxConditions;
}

MaybeValue Combine(const MaybeValue& a, const MaybeValue& b, auto operation) {
  if (!a || !b) return std::nullopt;
  std::optional<Polynomial> result = operation(a->polynomial, b->polynomial);
  Condition assumption = a->assumption;
  if (!result || !Require(assumption, b->assumption)) return std::nullopt;
  return Value{*std::move(result), std::move(assumption)};
}

MaybeValue Plus(const MaybeValue& a, const MaybeValue& b, int64_t factor = 1) {
  return Combine(a, b, [&](const Polynomial& x, const Polynomial& y) { return Sum(x, y, factor); });
}
MaybeValue Times(const MaybeValue& a, const MaybeValue& b) { return Combine(a, b, Product); }
MaybeValue Number(int64_t value) { return Value{Constant(value)}; }

// Assumes that the value is from `least` to `most`.
MaybeValue Within(MaybeValue value, std::optional<int64_t> least, std::optional<int64_t> most) {
  for (const MaybeValue& margin : {least ? Plus(value, Number(-*least)) : Number(0),
                                   most ? Plus(Number(*most), value, -1) : Number(0)}) {
    if (!value || !margin || !Require(value->assumption, {margin->polynomial})) return std::nullopt;
  }
  return value;
}

// Assumes that the polynomial is the very number that the register's bits stand for as that type.
// Whoever evaluates a summary keeps its numbers well within 64 bits.
MaybeValue Exactly(const MaybeValue& value, uint32_t bits, bool is_signed) {
  if (bits >= 64) return Within(value, is_signed ? std::nullopt : std::optional(0), std::nullopt);
  const int64_t count = int64_t{1} << (bits - (is_signed ? 1 : 0));
  return Within(value, is_signed ? -count : 0, count - 1);
}
MaybeValue Exactly(const MaybeValue& value, Type type) {
  return Exactly(value, type.bits, type.kind == Type::Kind::kSigned);
}

// True when a >= b + gap.
std::optional<Test> AtLeast(const MaybeValue& a, const MaybeValue& b, int64_t gap) {
  MaybeValue margin = Plus(Plus(a, b, -1), Number(-gap));
  if (!margin) return std::nullopt;
  return Test{{std::move(margin->polynomial)}, std::move(margin->assumption)};
}

}  // namespace

std::optional<Test> Both(const std::optional<Test>& a, const std::optional<Test>& b) {
  std::optional<Test> both = a;
  if (!a || !b || !Require(both->condition, b->condition) ||
      !Require(both->assumption, b->assumption))
    return std::nullopt;
  return both;
}

Values::Values(const Function& entry, std::optional<uint32_t> indices)
    : entry_(entry), indices_(indices) {
  absl::flat_hash_map<RegisterId, int> times_set;
  entry.ForEachInstruction([&](const Instruction& instruction) {
    for (const Operand* result : ResultsOf(instruction)) {
      const std::optional<RegisterId> id = RegisterIn(entry, *result);
      if (id)
        times_set[*id] += instruction.guard || entry.VariableOf(*result)->vector_length > 1 ? 2 : 1;
    }
  });
  // A register that is set again keeps its value only to the next label, where paths may meet.
  std::vector<RegisterId> short_lived;
  const auto forget = [&] {
    for (const RegisterId& id : std::exchange(short_lived, {})) values_.erase(id);
  };
  for (const Statement& statement : entry.body) {
    if (std::holds_alternative<Label>(statement)) forget();
    const auto* instruction = std::get_if<Instruction>(&statement);
    if (instruction == nullptr) continue;
    const std::vector<const Operand*> results = ResultsOf(*instruction);
    for (size_t at = 0; at < results.size(); ++at) {
      const std::optional<RegisterId> id = RegisterIn(entry, *results[at]);
      if (!id) continue;
      const bool is_set_once = times_set[*id] == 1;
      if (is_set_once && results.size() == 1) NoteTest(*instruction, *id);
      if (!is_set_once) short_lived.push_back(*id);
      if (MaybeValue value = ResultOf(*instruction, results, at)) {
        values_[*id] = *std::move(value);
      } else {
        values_.erase(*id);
      }
    }
  }
  forget();
}

MaybeValue Values::ResultOf(const Instruction& instruction, std::span<const Operand* const> results,
                            size_t at) const {
  const std::optional<Type> type = instruction.type();
  if (!type || !IsInteger(*type) || instruction.guard ||
      entry_.VariableOf(*results[at])->vector_length > 1)
    return std::nullopt;
  if (const std::optional<uint64_t> begin = ArgumentLoadedBy(entry_, instruction)) {
    return Load(instruction, *begin + at * type->bits / 8, *results[at]);
  }
  return results.size() == 1 ? Compute(instruction, *type) : std::nullopt;
}

void Values::NoteTest(const Instruction& instruction, RegisterId result) {
  const std::optional<Type> type = instruction.type();
  if (!type || instruction.operands.size() < 2) return;
  if (instruction.opcode == "max" && instruction.operands.size() == 3 &&
      instruction.modifiers == std::vector<std::string>{"s32"}) {
    maxima_[result] = {Exactly(Of(instruction.operands[1], 32), *type),
                       Exactly(Of(instruction.operands[2], 32), *type)};
  } else if (instruction.opcode == "setp" || type->kind == Type::Kind::kPredicate) {
    Predicate predicate = Decide(instruction, *type);
    predicates_[result] = std::move(predicate);
  }
}

MaybeValue Values::Of(const Operand& operand, uint32_t bits) const {
  if (operand.kind == Operand::Kind::kNumber) {
    std::string_view digits = operand.text;
    const bool is_negative = absl::ConsumePrefix(&digits, "-");
    const std::optional<uint64_t> number = IntegerIn(digits);
    const int spare = 64 - std::clamp(bits, 1U, 64U);
    if (!number) return std::nullopt;
    return Number(static_cast<int64_t>((is_negative ? 0 - *number : *number) << spare) >> spare);
  }
  if (operand.binding == Binding::kSpecial) {
    using enum Symbol::Kind;
    constexpr std::pair<std::string_view, Symbol::Kind> kKinds[] = {
        {"%tid", kThread}, {"%ctaid", kBlock}, {"%ntid", kBlockExtent}, {"%nctaid", kGridExtent}};
    const size_t dimension = std::string_view("xyz").find(operand.text.back());
    for (const auto& [name, kind] : kKinds) {
      if (name != WithoutComponent(operand.text) || dimension > 2 || indices_) continue;
      return Value{{{{{kind, static_cast<uint32_t>(dimension)}}, 1}}};
    }
  }
  const std::optional<RegisterId> id = RegisterIn(entry_, operand);
  const auto found = id ? values_.find(*id) : values_.end();
  return found == values_.end() ? std::nullopt : Plus(found->second, Number(operand.offset));
}

std::optional<Test> Values::When(const Operand& predicate, bool wanted) const {
  const std::optional<RegisterId> id = RegisterIn(entry_, predicate);
  const auto found = id ? predicates_.find(*id) : predicates_.end();
  if (found == predicates_.end()) return std::nullopt;
  return wanted != predicate.is_negated ? found->second.when_true : found->second.when_false;
}

MaybeValue Values::Load(const Instruction& instruction, uint64_t at, const Operand& result) const {
  const Type type = *instruction.type();
  if (!IsInteger(type) || type.bits > 64 || at > INT32_MAX) return std::nullopt;
  const size_t later = entry_.parameters.size() - instruction.operands[1].declaration;
  const Symbol symbol =
      later <= indices_.value_or(0)
          ? Symbol{Symbol::Kind::kThread, static_cast<uint32_t>(*indices_ - later)}
          : Symbol{Symbol::Kind::kArgument, static_cast<uint32_t>(at),
                   static_cast<uint8_t>(type.bits / 8), type.bits > 8};
  if (symbol.kind == Symbol::Kind::kThread && instruction.operands[1].offset != 0)
    return std::nullopt;
  const Value value = {{{{symbol}, 1}}};
  return entry_.VariableOf(result)->type.bits > type.bits ? Exactly(value, type) : value;
}

MaybeValue Values::Multiply(const Instruction& instruction, Type type) const {
  const bool is_wide = instruction.Has("wide");
  if (!is_wide && !instruction.Has("lo")) return std::nullopt;
  const auto factor = [&](size_t at) {
    const MaybeValue value = Of(instruction.operands[at], type.bits);
    return is_wide ? Exactly(value, type) : value;
  };
  const MaybeValue product = Times(factor(1), factor(2));
  if (instruction.operands.size() == 3) return product;
  return Plus(product, Of(instruction.operands[3], type.bits * (is_wide ? 2 : 1)));
}

MaybeValue Values::Compute(const Instruction& instruction, Type type) const {
  const std::string& opcode = instruction.opcode;
  const std::vector<Operand>& operands = instruction.operands;
  if (operands.size() < 2 || type.bits > 64 || instruction.Has("sat") ||
      instruction.modifiers.back().ends_with("x2")) {
    return std::nullopt;
  }
  const MaybeValue a = Of(operands[1], type.bits);
  if (opcode == "mov" || (opcode == "cvta" && instruction.Has("global"))) return a;
  if (opcode == "neg") return Plus(Number(0), a, -1);
  if (opcode == "not") return Plus(Number(-1), a, -1);
  if (opcode == "cvt") {
    const std::optional<Type> to = Type::Named(instruction.modifiers[0]);
    if (!to || !IsInteger(*to) || instruction.modifiers.size() != 2) return std::nullopt;
    const MaybeValue value = to->bits > type.bits ? Exactly(a, type) : a;
    return entry_.VariableOf(operands[0])->type.bits > to->bits ? Exactly(value, *to) : value;
  }
  if (operands.size() < 3) return std::nullopt;
  if (opcode == "mul" || opcode == "mad") return Multiply(instruction, type);
  const MaybeValue b = Of(operands[2], opcode == "shl" ? 32 : type.bits);
  if (opcode == "add" || opcode == "sub") return Plus(a, b, opcode == "add" ? 1 : -1);
  const int64_t number = b ? AsConstant(b->polynomial).value_or(-1) : -1;
  if (!a || number < 0 || !b->assumption.empty()) return std::nullopt;
  if (opcode == "shl" && number < std::min(type.bits, 62U))
    return Times(a, Number(int64_t{1} << number));
  // Compilers add with `or` where the low bits are zeros.
  const auto has_room = [&](const Term& term) {
    return std::countr_zero<uint64_t>(term.coefficient) >= std::bit_width<uint64_t>(number);
  };
  return opcode == "or" && std::ranges::all_of(a->polynomial, has_room) ? Plus(a, b) : std::nullopt;
}

Values::Predicate Values::Decide(const Instruction& instruction, Type type) const {
  const std::string& opcode = instruction.opcode;
  const std::vector<Operand>& operands = instruction.operands;
  if (type.kind == Type::Kind::kPredicate && opcode == "not")
    return {When(operands[1], true), When(operands[1], false)};
  if (operands.size() != 3) return {};
  if (type.kind == Type::Kind::kPredicate && (opcode == "and" || opcode == "or")) {
    const std::optional<Test> both =
        Both(When(operands[1], opcode == "and"), When(operands[2], opcode == "and"));
    return opcode == "and" ? Predicate{.when_true = both} : Predicate{.when_false = both};
  }
  if (opcode != "setp" || !IsInteger(type) || type.bits > 64 || instruction.modifiers.size() != 2)
    return {};
  MaybeValue a = Exactly(Of(operands[1], type.bits), type.bits, /*is_signed=*/true);
  MaybeValue b = Exactly(Of(operands[2], type.bits), type.bits, /*is_signed=*/true);
  const std::string& relation = instruction.modifiers[0];
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::contains(names, relation);
  };
  if (is({"eq", "ne"})) {
    const std::optional<Test> equal = Both(AtLeast(a, b, 0), AtLeast(b, a, 0));
    const MaybeValue difference = Plus(a, b, -1);
    const std::optional<Test> unequal = AtLeast(Times(difference, difference), Number(1), 0);
    return relation == "eq" ? Predicate{unequal, equal} : Predicate{equal, unequal};
  }
  // Each of the rest says that a is below b, or that it isn't.
  const bool is_below = is({"lt", "lo", "le", "ls"});
  const int64_t gap = is({"lt", "lo", "ge", "hs"}) ? 1 : 0;
  std::optional<Test> below = AtLeast(b, a, gap);
  std::optional<Test> above = AtLeast(a, b, 1 - gap);
  const std::optional<RegisterId> left = RegisterIn(entry_, operands[1]);
  if (const auto maximum = left ? maxima_.find(*left) : maxima_.end();
      maximum != maxima_.end() && type.kind == Type::Kind::kSigned) {
    // Compilers test two indices against one extent so.
    below = Both(AtLeast(b, maximum->second.first, gap), AtLeast(b, maximum->second.second, gap));
  }
  if (type.kind != Type::Kind::kSigned) {
    // As unsigned, a negative number is above all others. Compilers test both ends of a range so.
    b = Within(b, 0, std::nullopt);
    below = Both(AtLeast(b, a, gap), AtLeast(a, Number(0), 0));
    above = AtLeast(Within(a, 0, std::nullopt), b, 1 - gap);
  }
  return is_below ? Predicate{above, below} : Predicate{below, above};
}

}  // namespace weft::ptx
