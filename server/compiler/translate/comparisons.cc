// setp, set and testp.
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "server/compiler/translate/instructions.h"

namespace weft::ptx {
namespace {

// Of the values `a` and `b`. Those that end with `u` are true if either is a NaN.
constexpr std::pair<std::string_view, std::string_view> kTests[] = {
    {"eq", "a == b"},
    {"ne", "a != b && a == a && b == b"},
    {"lt lo", "a < b"},
    {"le ls", "a <= b"},
    {"gt hi", "a > b"},
    {"ge hs", "a >= b"},
    {"equ", "!(a < b || a > b)"},
    {"neu", "a != b"},
    {"ltu", "!(a >= b)"},
    {"leu", "!(a > b)"},
    {"gtu", "!(a <= b)"},
    {"geu", "!(a < b)"},
    {"num", "a == a && b == b"},
    {"nan", "a != a || b != b"},
    {"finite", "__builtin_isfinite(a)"},
    {"infinite", "__builtin_isinf(a)"},
    {"number", "a == a"},
    {"notanumber", "a != a"},
    {"normal", "__builtin_isnormal(a) || a == 0"},
    {"subnormal", "a != 0 && Value<kFtz>(a) == 0"}};

class ComparisonWriter {
 public:
  ComparisonWriter(const Instruction& instruction, Operands& operands)
      : instruction_(instruction), operands_(operands) {
    std::string_view modifier;
    for (const auto& [names, test] : kTests) {
      if (!modifier.empty()) break;
      modifier = ModifierIn(instruction, names);
      test_ = test;
    }
    if (modifier.empty()) operands.Refuse();
    types_ = TypesOf(instruction, instruction.opcode == "set" ? 2 : 1,
                     absl::StrCat(modifier, " ftz and or xor"), operands);
  }

  std::string Write() {
    const bool is_pair = !types_.back().element.empty();
    std::string text = absl::StrCat("{ bool first, second; ", Test("first", is_pair ? "Low" : ""),
                                    is_pair ? Test("second", "High") : "second = !first; ");
    if (const std::string_view join = ModifierIn(instruction_, "and or xor"); !join.empty()) {
      absl::SubstituteAndAppend(&text, "first = $0<0>(first, $1); second = $0<0>(second, $1); ",
                                Capitalised(join), operands_.Read(3, kPredicate));
    }
    const Operand& to = operands_.at(0);
    if (instruction_.opcode == "set") {
      text += operands_.Write(to, types_[0], Truth(is_pair));
    } else if (to.kind == Operand::Kind::kPair) {
      text += operands_.Write(to.items[0], kPredicate, "first");
      text += operands_.Write(to.items[1], kPredicate, "second");
    } else {
      text += operands_.Write(to, kPredicate, "first");
    }
    return text + "}";
  }

 private:
  std::string Test(std::string_view result, std::string_view half) {
    const CppType& type = types_.back();
    const auto value = [&](size_t position) {
      std::string text = operands_.Read(position, type);
      if (!half.empty()) text = absl::Substitute("$0<$1>($2)", half, type.element, text);
      if (!type.is_float) return text;
      return absl::Substitute("Value<$0>($1)", FlagsOf(instruction_, "ftz"), text);
    };
    return absl::Substitute("{ const auto a = $0, b = $1; $2 = $3; } ", value(1),
                            value(instruction_.opcode == "testp" ? 1 : 2), result, test_);
  }

  // The result of `set`: a float is 1 or 0, and an integer has all its bits set or none.
  std::string Truth(bool is_pair) const {
    const CppType& type = types_[0];
    const auto of = [&](std::string_view test) {
      const std::string_view name = !is_pair ? type.name : type.is_float ? type.element : "U16";
      return absl::Substitute(type.is_float ? "Nearest<$0>($1)" : "$0(-$1)", name, test);
    };
    return is_pair ? absl::StrCat("Pair(", of("first"), ", ", of("second"), ")") : of("first");
  }

  const Instruction& instruction_;
  Operands& operands_;
  std::string_view test_;
  std::vector<CppType> types_;
};

}  // namespace

Statements WriteComparison(const Instruction& instruction, Operands& operands) {
  if (!IsIn(instruction.opcode, "setp set testp")) return std::nullopt;
  return ComparisonWriter(instruction, operands).Write();
}

}  // namespace weft::ptx
