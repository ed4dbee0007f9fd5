// The instructions that copy a value, or convert it to another type or address space.
#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "server/compiler/translate/instructions.h"

namespace weft::ptx {
namespace {

using Kind = Operand::Kind;

// Either operand may be a vector of the other's parts, with the lowest first.
std::string WriteMov(const Instruction& instruction, Operands& operands) {
  const CppType type = TypesOf(instruction, 1, "", operands)[0];
  const Operand& to = operands.at(0);
  const Operand& from = operands.at(1);
  const Operand& vector = to.kind == Kind::kVector ? to : from;
  if (vector.kind != Kind::kVector) return operands.Write(to, type, operands.Read(from, type));
  const std::optional<CppType> part = CppType::Integer(type.bits / vector.items.size());
  if (!part || type.is_float) return operands.Refuse();
  std::string text = absl::Substitute("{ $0 whole = $1; ", type.name,
                                      &vector == &to ? operands.Read(from, type) : "0");
  for (size_t at = 0; at < vector.items.size(); ++at) {
    const Operand& item = vector.items[at];
    text += &vector == &to ? operands.Write(item, *part, absl::StrCat("whole >> ", at * part->bits))
                           : absl::Substitute("whole |= $0($1) << $2; ", type.name,
                                              operands.Read(item, *part), at * part->bits);
  }
  return absl::StrCat(text, &vector == &to ? "" : operands.Write(to, type, "whole"), "}");
}

std::string WriteCvt(const Instruction& instruction, Operands& operands) {
  constexpr std::string_view kFlags = "rz rm rp rni rzi rmi rpi ftz sat relu satfinite";
  const auto types = TypesOf(instruction, 2, absl::StrCat(kFlags, " rn"), operands);
  const CppType& to = types[0];
  const auto convert = [&](size_t position) {
    return absl::Substitute("Cvt<$0, $1>($2)", FlagsOf(instruction, kFlags),
                            to.element.empty() ? to.name : to.element,
                            operands.Read(position, types[1]));
  };
  if (!types[1].element.empty()) return operands.Refuse();
  return operands.Write(
      operands.at(0), to,
      to.element.empty() ? convert(1) : absl::StrCat("Pair(", convert(2), ", ", convert(1), ")"));
}

std::string WriteCvta(const Instruction& instruction, Operands& operands) {
  const CppType type = TypesOf(
      instruction, 1, "to global const local param param::entry shared shared::cta", operands)[0];
  if (type.bits != 64) return operands.Refuse();
  const std::string from = operands.Read(1, kU64);
  if (ModifierIn(instruction, "shared shared::cta").empty()) {
    return operands.Write(operands.at(0), kU64, from);
  }
  return operands.Write(
      operands.at(0), kU64,
      instruction.Has("to") ? from + " - thread.shared" : "thread.shared + U32(" + from + ")");
}

std::string WriteIsspacep(const Instruction& instruction, Operands& operands) {
  const std::string_view space = ModifierIn(instruction, "global local shared shared::cta");
  if (space.empty()) return operands.Refuse();
  return operands.Write(operands.at(0), kPredicate,
                        absl::Substitute("Is$0(thread, $1)", Capitalised(space.substr(0, 6)),
                                         operands.Read(1, kU64)));
}

}  // namespace

Statements WriteMove(const Instruction& instruction, Operands& operands) {
  if (instruction.opcode == "mov") return WriteMov(instruction, operands);
  if (instruction.opcode == "cvt") return WriteCvt(instruction, operands);
  if (instruction.opcode == "cvta") return WriteCvta(instruction, operands);
  if (instruction.opcode == "isspacep") return WriteIsspacep(instruction, operands);
  return std::nullopt;
}

}  // namespace weft::ptx
