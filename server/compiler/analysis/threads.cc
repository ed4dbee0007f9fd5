#include "server/compiler/analysis/threads.h"

#include <algorithm>

#include "server/compiler/analysis/convergence.h"
#include "server/compiler/analysis/launch_bounds.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/names.h"

namespace weft::ptx {
namespace {

uint32_t SharedBytesOf(const Variable* variable) {
  if (variable == nullptr || variable->space != "shared") return 0;
  constexpr uint64_t kMoreThanAnyGpuHas = 1 << 20;
  return std::min(variable->bytes(), kMoreThanAnyGpuHas) +
         std::clamp<uint64_t>(variable->alignment, 8, kMoreThanAnyGpuHas);
}

void NoteSpecialRegister(std::string_view name, bool in_entry, Threads& threads) {
  constexpr std::string_view kOfThePlace[] = {"%tid", "%ntid", "%ctaid", "%nctaid"};
  threads.read_grid |= name == "%nctaid";
  threads.are_independent &=
      name == "_" || name == "WARP_SZ" || (in_entry && std::ranges::contains(kOfThePlace, name));
}

}  // namespace

bool MayGoOn(const Closure& kernel, const ControlFlow& flow) {
  bool may_go_on = EndsTogether(*kernel.entry, flow);
  kernel.ForEachFunction([&](const Function& function) {
    function.ForEachInstruction([&](const Instruction& instruction) {
      may_go_on &=
          RoleOf(instruction) != Role::kAsynchronous &&
          (function.is_entry || !(Synchronises(instruction) || instruction.opcode == "exit"));
    });
  });
  return may_go_on;
}

uint64_t SharedBytesOf(const Closure& kernel) {
  uint64_t bytes = 0;
  for (const Definition* need : kernel.needs) bytes += SharedBytesOf(std::get_if<Variable>(need));
  kernel.ForEachFunction([&](const Function& function) {
    for (const Statement& statement : function.body)
      bytes += SharedBytesOf(std::get_if<Variable>(&statement));
  });
  return bytes;
}

Threads DescribeThreads(const Closure& kernel, const ControlFlow& flow) {
  const Dim3 required = RequiredBlockOf(*kernel.entry).value_or(Dim3{0, 0, 0});
  const uint64_t shared_bytes = SharedBytesOf(kernel);
  Threads threads = {
      .are_independent = shared_bytes == 0,
      .end_together = MayGoOn(kernel, flow),
      .only_use_operands = true,
      .loop = flow.HasLoop(),
      .shared_bytes = static_cast<uint32_t>(std::min<uint64_t>(shared_bytes, INT32_MAX)),
      .most_of_a_block = MaxThreadsOf(*kernel.entry),
      .required_block = {required.x, required.y, required.z}};
  for (const Definition* need : kernel.needs) {
    const auto* function = std::get_if<Function>(need);
    threads.only_use_operands &= function == nullptr || function->linkage != ".extern";
  }
  kernel.ForEachFunction([&](const Function& function) {
    function.ForEachInstruction([&](const Instruction& instruction) {
      threads.instructions += function.is_entry ? 1 : 0;
      threads.only_use_operands &= RoleOf(instruction) != Role::kTrap;
      threads.are_independent &= !Synchronises(instruction) && instruction.opcode != "activemask";
      instruction.ForEachOperand([&](const Operand& operand) {
        if (operand.has_name() && operand.binding == Binding::kSpecial)
          NoteSpecialRegister(WithoutComponent(operand.text), function.is_entry, threads);
      });
    });
  });
  return threads;
}

}  // namespace weft::ptx
