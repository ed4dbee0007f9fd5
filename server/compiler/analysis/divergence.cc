#include "server/compiler/analysis/divergence.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "server/compiler/analysis/registers.h"
#include "server/compiler/ptx/instruction_set.h"
#include "server/compiler/ptx/names.h"

namespace weft::ptx {
namespace {

// The analysis takes up to cubic time.
constexpr size_t kMaxBlocks = 256;

// The blocks that can run after `start` and before `stop`.
std::vector<bool> Between(const ControlFlow& flow, uint32_t start, uint32_t stop) {
  std::vector<bool> seen(flow.blocks().size());
  for (std::vector<uint32_t> unread = {start}; !unread.empty();) {
    const uint32_t block = unread.back();
    unread.pop_back();
    for (const uint32_t next : flow.blocks()[block].successors) {
      if (next == stop || seen[next]) continue;
      seen[next] = true;
      unread.push_back(next);
    }
  }
  return seen;
}

// The blocks between a branch and the first one that all its paths to the end go through.
std::vector<bool> GovernedBy(const ControlFlow& flow, uint32_t branch) {
  std::vector<bool> governed = Between(flow, branch, UINT32_MAX);
  for (const uint32_t meeting : flow.InOrder()) {
    if (meeting == branch || !governed[meeting]) continue;
    std::vector<bool> before = Between(flow, branch, meeting);
    if (!before[flow.exit()] &&
        std::ranges::count(before, true) < std::ranges::count(governed, true))
      governed = std::move(before);
  }
  return governed;
}

}  // namespace

std::vector<bool> DivergentBlocks(const Function& entry, const ControlFlow& flow) {
  const size_t count = flow.blocks().size();
  std::vector<bool> divergent(count, count > kMaxBlocks);
  std::vector<bool> splits(count);
  absl::flat_hash_set<RegisterId> varying;
  const ArgumentLoads arguments(entry);
  const auto varies = [&](const Instruction& instruction) {
    constexpr std::string_view kUniform[] = {"%ntid", "%ctaid", "%nctaid", "WARP_SZ", "_"};
    const Role role = RoleOf(instruction).value_or(Role::kCall);
    bool does = !IsPure(instruction) && role != Role::kBranch && role != Role::kEnd &&
                !arguments.SourceOf(instruction);
    instruction.ForEachOperand([&](const Operand& operand) {
      const std::optional<RegisterId> id = RegisterIn(entry, operand);
      does |= id ? varying.contains(*id)
                 : operand.has_name() && operand.binding == Binding::kSpecial &&
                       !std::ranges::contains(kUniform, WithoutComponent(operand.text));
    });
    return does;
  };
  for (bool grew = count <= kMaxBlocks; std::exchange(grew, false);) {
    for (const uint32_t block : flow.InOrder()) {
      bool last_varies = false;
      for (uint32_t at = flow.blocks()[block].begin; at < flow.blocks()[block].end; ++at) {
        const auto* instruction = std::get_if<Instruction>(&entry.body[at]);
        if (instruction == nullptr) continue;
        last_varies = varies(*instruction);
        for (const Operand* result : ResultsOf(*instruction)) {
          const std::optional<RegisterId> id = RegisterIn(entry, *result);
          if (id && (last_varies || divergent[block])) grew |= varying.insert(*id).second;
        }
      }
      if (!last_varies || flow.blocks()[block].successors.size() < 2 || splits[block]) continue;
      splits[block] = grew = true;
      const std::vector<bool> governed = GovernedBy(flow, block);
      for (size_t other = 0; other < count; ++other)
        divergent[other] = divergent[other] || governed[other];
    }
  }
  return divergent;
}

}  // namespace weft::ptx
