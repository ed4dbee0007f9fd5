#include "server/compiler/rewrite/pin.h"

namespace weft::ptx {
namespace {

// Such as mul.f32 or add.ftz.f16x2, but not mul.rn.f32 or add.s32.
bool MayBeFused(const Instruction& instruction) {
  const std::string& opcode = instruction.opcode;
  const std::optional<Type> type = instruction.type();
  return (opcode == "mul" || opcode == "add" || opcode == "sub") && type &&
         type->kind == Type::Kind::kFloat && !instruction.Has("rn") && !instruction.Has("rz") &&
         !instruction.Has("rm") && !instruction.Has("rp");
}

}  // namespace

std::string PinArithmetic(std::string_view text, const Module& module) {
  std::string pinned;
  size_t copied = 0;
  for (const Definition& definition : module.definitions) {
    const auto* function = std::get_if<Function>(&definition);
    if (function == nullptr) continue;
    function->ForEachInstruction([&](const Instruction& instruction) {
      if (!MayBeFused(instruction)) return;
      pinned.append(text, copied, instruction.opcode_end - copied).append(".rn");
      copied = instruction.opcode_end;
    });
  }
  return pinned.append(text, copied);
}

}  // namespace weft::ptx
