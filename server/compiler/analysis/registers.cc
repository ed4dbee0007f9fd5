#include "server/compiler/analysis/registers.h"

#include <algorithm>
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

ArgumentLoads::ArgumentLoads(const Function& function) : function_(function) {
  if (!function.is_entry) return;
  function.ForEachInstruction([&](const Instruction& instruction) {
    const std::vector<const Operand*> results = ResultsOf(instruction);
    for (const Operand* result : results) {
      const std::optional<RegisterId> id = RegisterIn(function, *result);
      if (!id) continue;
      const bool takes_address = instruction.opcode == "mov" &&
                                 result == instruction.operands.data() &&
                                 instruction.operands[1].binding == Binding::kParameter;
      const auto [entry, is_first] = addresses_.try_emplace(
          *id, takes_address ? TargetOf(instruction.operands[1]) : std::nullopt);
      if (!is_first) entry->second.reset();
    }
    instruction.ForEachOperand([&](const Operand& operand) {
      const bool is_loaded_from =
          instruction.opcode == "ld" && operand.kind == Operand::Kind::kAddress;
      const std::optional<RegisterId> id = RegisterIn(function, operand);
      if (id && !is_loaded_from && !std::ranges::contains(results, &operand))
        used_otherwise_.insert(*id);
    });
  });
}

std::optional<ArgumentLoads::Source> ArgumentLoads::TargetOf(const Operand& address) const {
  if (!function_.is_entry || !address.has_name() || address.offset < 0 ||
      address.offset > static_cast<int64_t>(kMaxArgumentBytes))
    return std::nullopt;
  if (address.binding == Binding::kParameter)
    return Source{address.declaration,
                  ArgumentOffset(function_, address.declaration) + address.offset};
  const std::optional<RegisterId> id = RegisterIn(function_, address);
  const auto found = id ? addresses_.find(*id) : addresses_.end();
  if (found == addresses_.end() || !found->second) return std::nullopt;
  return Source{found->second->parameter, found->second->at + address.offset};
}

std::optional<ArgumentLoads::Source> ArgumentLoads::SourceOf(const Instruction& instruction) const {
  return instruction.opcode == "ld" ? TargetOf(instruction.operands[1]) : std::nullopt;
}

bool ArgumentLoads::OnlyServesLoads(const Instruction& instruction) const {
  if (instruction.opcode != "mov") return false;
  const std::optional<RegisterId> id = RegisterIn(function_, instruction.operands[0]);
  return id && TargetOf(instruction.operands[0]) && !used_otherwise_.contains(*id);
}

}  // namespace weft::ptx
