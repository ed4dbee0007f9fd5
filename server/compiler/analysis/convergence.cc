#include "server/compiler/analysis/convergence.h"

#include <algorithm>

#include "server/compiler/analysis/divergence.h"
#include "server/compiler/ptx/instruction_set.h"

namespace weft::ptx {
namespace {

// With a second operand, a barrier is for only some of the block's threads.
bool IsBlockBarrier(const Instruction& instruction) {
  return RoleOf(instruction) == Role::kBarrier && instruction.Has("sync") &&
         !instruction.Has("warp") && instruction.operands.size() == 1;
}

// Returns the block's instructions that synchronise, the last one first.
std::vector<const Instruction*> WaitsIn(const Function& function, const ControlFlow::Block& block) {
  std::vector<const Instruction*> waits;
  for (uint32_t at = block.end; at-- > block.begin;) {
    const auto* instruction = std::get_if<Instruction>(&function.body[at]);
    if (instruction != nullptr && Synchronises(*instruction)) waits.push_back(instruction);
  }
  return waits;
}

}  // namespace

bool Synchronises(const Instruction& instruction) {
  const std::optional<Role> role = RoleOf(instruction);
  return role == Role::kBarrier || role == Role::kCollective;
}

bool EndsTogether(const Function& function, const ControlFlow& flow) {
  // Walks back from the end, through the blocks that every thread runs, to the last barrier.
  std::vector<bool> is_common(flow.blocks().size());
  std::vector<bool> may_follow(flow.blocks().size(), true);
  const auto search = [&] {
    for (const uint32_t number : flow.DominatorsOf(flow.exit())) {
      const std::vector<const Instruction*> waits = WaitsIn(function, flow.blocks()[number]);
      if (waits.empty()) continue;
      std::vector<bool> after = flow.After(number);
      if (after[number]) return;  // Threads may go round a loop different numbers of times.
      for (const Instruction* wait : waits) {
        if (wait->guard) return;
        if (!IsBlockBarrier(*wait)) continue;
        may_follow = std::move(after);
        return;
      }
      is_common[number] = true;
    }
  };
  search();
  std::vector<bool> divergent;
  for (uint32_t number = 0; number < flow.blocks().size(); ++number) {
    const std::vector<const Instruction*> waits = WaitsIn(function, flow.blocks()[number]);
    if (!may_follow[number] || is_common[number] || waits.empty()) continue;
    if (divergent.empty()) divergent = DivergentBlocks(function, flow);
    if (divergent[number] ||
        std::ranges::any_of(waits, [](const Instruction* wait) { return wait->guard.has_value(); }))
      return false;
  }
  return true;
}

}  // namespace weft::ptx
