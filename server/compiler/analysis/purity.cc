#include "server/compiler/analysis/purity.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/compiler/analysis/provenance.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/protocol/toolchain.h"

namespace weft::ptx {
namespace {

// A simple body is compiled five times over.
constexpr size_t kMaxInstructions = 2500;

// CUDA's sines and cosines go through a table in a loop, for huge angles.
bool IsOfTheMathLibrary(const Function& entry, const ControlFlow& flow, const Loops& loops,
                        uint32_t loop) {
  const Provenance provenance(entry);
  bool reads_table = false;
  for (const uint32_t block : flow.InOrder()) {
    if (!loops.Contains(loop, loops.Around(block))) continue;
    if (block != loops.all()[loop].header) return false;
    for (uint32_t at = flow.blocks()[block].begin; at < flow.blocks()[block].end; ++at) {
      const auto* instruction = std::get_if<Instruction>(&entry.body[at]);
      const auto access = instruction == nullptr ? std::nullopt : GlobalAccessOf(*instruction);
      if (!access) continue;
      if (!provenance.Of(instruction->operands[access->address]).may_be_named) return false;
      reads_table = true;
    }
  }
  return reads_table;
}

std::string ObjectionTo(const Instruction& instruction) {
  std::string objection;
  instruction.ForEachOperand([&](const Operand& operand) {
    if (operand.has_name() && operand.binding == Binding::kSpecial && operand.text != "_")
      objection = "reads " + operand.text;
  });
  const std::optional<Role> role = RoleOf(instruction);
  const bool moves =
      (instruction.opcode == "ld" || instruction.opcode == "st") && !IsOrdered(instruction);
  const bool carries = role == Role::kArithmetic;
  if (IsPure(instruction) || moves || carries || role == Role::kBranch || role == Role::kCall ||
      instruction.opcode == "ret")
    return objection;
  if (instruction.opcode == "atom" || instruction.opcode == "red") return "has an atomic operation";
  return IsOrdered(instruction) ? "has a volatile access"
                                : "has the instruction " + instruction.opcode;
}

}  // namespace

bool UsesVariables(const Closure& kernel, bool counts_constants) {
  return std::ranges::any_of(kernel.needs, [&](const Definition* need) {
    const auto* variable = std::get_if<Variable>(need);
    return variable != nullptr && variable->space != "shared" &&
           (counts_constants || variable->space != "const") && !IsCompilersVariable(variable->name);
  });
}

std::string ObjectionTo(const Closure& probe, const ControlFlow& flow, const Loops& loops) {
  for (const Definition* need : probe.needs) {
    const auto* function = std::get_if<Function>(need);
    if (function != nullptr && function->linkage == ".extern")
      return function->name == "vprintf"        ? "prints"
             : function->name == "__assertfail" ? "has an assert"
                                                : "calls " + function->name;
  }
  std::string objection;
  size_t count = 0;
  probe.ForEachFunction([&](const Function& function) {
    function.ForEachInstruction([&](const Instruction& instruction) {
      count += function.is_entry ? 1 : 0;
      if (objection.empty()) objection = ObjectionTo(instruction);
      if (std::ranges::contains(instruction.modifiers, "shared")) objection = "uses shared memory";
    });
  });
  if (!objection.empty()) return objection;
  if (UsesVariables(probe)) return "uses a variable";
  if (count > kMaxInstructions) return "is too large";
  for (uint32_t loop = 1; loop < loops.all().size(); ++loop) {
    if (!IsOfTheMathLibrary(*probe.entry, flow, loops, loop)) return "has a loop";
  }
  return loops.is_reducible() ? "" : "has a loop";
}

}  // namespace weft::ptx
