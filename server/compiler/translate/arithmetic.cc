// The instructions that compute one result, each by the function of its own name.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/compiler/translate/instructions.h"

namespace weft::ptx {
namespace {

constexpr std::string_view kFlags = "rz rm rp ftz sat relu NaN hi wide cc shiftamt clamp l add";
// These say what the functions do without any flag.
constexpr std::string_view kDefaults = "rn lo approx full wrap r";

struct Form {
  std::string_view opcodes;
  // A letter for the type of each operand. T is the instruction's type, and W is twice as wide if
  // it says .wide. If it names several types, T and S are the last two. The rest are u32, s32 and
  // a predicate.
  std::string_view operands;
  size_t types = 1;
};

constexpr Form kForms[] = {
    {"abs neg not cnot brev rcp sqrt rsqrt sin cos lg2 ex2 tanh", "TT"},
    {"add sub addc subc div rem min max mul24 copysign and or xor bmsk", "TTT"},
    {"fma madc mad24 sad prmt", "TTTT"},
    {"mul", "WTT"},
    {"mad", "WTTW"},
    {"popc clz bfind", "uT"},
    {"shl shr szext", "TTu"},
    {"shf", "TTTu"},
    {"bfe", "TTuu"},
    {"bfi", "TTTuu"},
    {"lop3", "TTTTu"},
    {"fns", "uTus"},
    {"selp", "TTTp"},
    {"slct", "TTTS", 2},
    {"dp4a dp2a", "uTSu", 2},
    {"vabsdiff4", "uTSu", 3}};

CppType TypeFor(char letter, const Instruction& instruction, std::span<const CppType> types) {
  const CppType& own = types[types.size() - std::min<size_t>(types.size(), 2)];
  switch (letter) {
    case 'S':
      return types.back();
    case 'W':
      return instruction.Has("wide") ? CppType::Integer(2 * own.bits, own.is_signed).value_or(own)
                                     : own;
    case 'u':
      return kU32;
    case 's':
      return kS32;
    case 'p':
      return kPredicate;
    default:
      return own;
  }
}

}  // namespace

Statements WriteArithmetic(const Instruction& instruction, Operands& operands) {
  const std::string& opcode = instruction.opcode;
  const auto form =
      std::ranges::find_if(kForms, [&](auto& one) { return IsIn(opcode, one.opcodes); });
  if (form == std::end(kForms)) return std::nullopt;
  if (instruction.operands.size() != form->operands.size()) return operands.Refuse();
  const auto types =
      TypesOf(instruction, form->types, absl::StrCat(kFlags, " ", kDefaults), operands);
  std::vector<std::string> arguments;
  for (size_t at = 1; at < form->operands.size(); ++at) {
    arguments.push_back(operands.Read(at, TypeFor(form->operands[at], instruction, types)));
  }
  std::string function = Capitalised(opcode);
  if (const bool takes_carry = IsIn(opcode, "addc subc madc");
      takes_carry || instruction.Has("cc")) {
    if (!takes_carry) function += "c";
    arguments.insert(arguments.end(), {takes_carry       ? "carry"
                                       : opcode == "sub" ? "true"
                                                         : "false",
                                       "carry"});
  }
  absl::StrAppend(&function, "<", FlagsOf(instruction, kFlags), ">");
  const CppType result = TypeFor(form->operands[0], instruction, types);
  return operands.Write(operands.at(0), result, Apply(function, result, arguments));
}

}  // namespace weft::ptx
