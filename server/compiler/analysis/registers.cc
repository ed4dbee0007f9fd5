#include "server/compiler/analysis/registers.h"

#include <span>

#include "core/graph/kernel.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/names.h"

namespace weft::ptx {

std::optional<RegisterId> RegisterIn(const Function& function, const Operand& operand) {
  const Variable* variable = function.VariableOf(operand);
  if (variable == nullptr || variable->space != "reg") return std::nullopt;
  return RegisterId(operand.declaration, WithoutComponent(operand.text));
}

std::vector<const Operand*> ResultsOf(const Instruction& instruction) {
  using enum Operand::Kind;
  const std::optional<Role> role = RoleOf(instruction);
  if (instruction.operands.empty() || role == Role::kBranch) return {};
  const Operand& first = instruction.operands[0];
  const bool only_reads =
      (role == Role::kBarrier && !instruction.Has("red")) || instruction.opcode == "nanosleep";
  if (only_reads || first.kind == kAddress || (role == Role::kCall && first.kind != kList))
    return {};
  if (first.kind == kName) return {&first};
  std::vector<const Operand*> results;
  for (const Operand& item : first.items) results.push_back(&item);
  return results;
}

uint64_t ArgumentOffset(const Function& entry, size_t parameter) {
  uint64_t offset = 0;
  for (const Variable& earlier : std::span(entry.parameters).first(parameter)) {
    offset += (earlier.bytes() + kArgumentAlignment - 1) / kArgumentAlignment * kArgumentAlignment;
  }
  return offset;
}

std::optional<uint64_t> ArgumentLoadedBy(const Function& entry, const Instruction& instruction) {
  if (instruction.opcode != "ld" || instruction.operands[1].binding != Binding::kParameter)
    return std::nullopt;
  return ArgumentOffset(entry, instruction.operands[1].declaration) +
         instruction.operands[1].offset;
}

}  // namespace weft::ptx
