#include "server/compiler/analysis/control_flow.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "server/compiler/ptx/instruction_set.h"

namespace weft::ptx {
namespace {

constexpr uint32_t kNone = UINT32_MAX;

// Returns null unless the statement is an instruction that may not go on to the next.
const Instruction* AsJump(const Statement& statement) {
  const auto* instruction = std::get_if<Instruction>(&statement);
  if (instruction == nullptr) return nullptr;
  const std::optional<Role> role = RoleOf(*instruction);
  const bool jumps = role == Role::kBranch || role == Role::kEnd || instruction->opcode == "trap";
  return jumps ? instruction : nullptr;
}

}  // namespace

ControlFlow::ControlFlow(const Function& function) {
  Split(function);
  Connect(function);
  FindPostorder();
  FindDominators();
  for (const uint32_t block : InOrder()) {
    for (const uint32_t next : blocks_[block].successors)
      blocks_[next].predecessors.push_back(block);
  }
}

void ControlFlow::Split(const Function& function) {
  blocks_.emplace_back();
  for (uint32_t at = 0; at < function.body.size(); ++at) {
    if (std::holds_alternative<Label>(function.body[at])) blocks_.push_back({at, at});
    blocks_.back().end = at + 1;
    if (AsJump(function.body[at]) != nullptr) blocks_.push_back({at + 1, at + 1});
  }
  blocks_.push_back({blocks_.back().end, blocks_.back().end});
}

void ControlFlow::Connect(const Function& function) {
  absl::flat_hash_map<uint32_t, uint32_t> by_position;
  // A list of targets isn't bound, so it counts as naming its labels in every scope.
  absl::flat_hash_map<std::string_view, std::vector<uint32_t>> by_name;
  for (uint32_t number = 0; number < exit(); ++number) {
    const Block& block = blocks_[number];
    const auto* label =
        block.begin < block.end ? std::get_if<Label>(&function.body[block.begin]) : nullptr;
    if (label == nullptr) continue;
    by_position[block.begin] = number;
    by_name[label->name].push_back(number);
  }
  for (uint32_t number = 0; number < exit(); ++number) {
    Block& block = blocks_[number];
    const Instruction* jump =
        block.begin < block.end ? AsJump(function.body[block.end - 1]) : nullptr;
    if (jump == nullptr || jump->guard) block.successors.push_back(number + 1);
    if (jump == nullptr || jump->opcode == "trap") continue;
    if (jump->opcode == "bra") {
      block.successors.push_back(by_position.at(jump->operands[0].declaration));
    } else if (jump->opcode == "brx") {
      const auto& list = std::get<Directive>(function.body[jump->operands[1].declaration + 1]);
      for (const std::string& name : list.arguments) {
        const std::vector<uint32_t>& targets = by_name[name];
        block.successors.insert(block.successors.end(), targets.begin(), targets.end());
      }
    } else {
      block.successors.push_back(exit());
    }
  }
}

void ControlFlow::FindPostorder() {
  rank_.assign(blocks_.size(), kNone);
  std::vector<bool> seen(blocks_.size());
  seen[0] = true;
  // Each block on the path, with the number of its successors that have been tried.
  std::vector<std::pair<uint32_t, size_t>> path = {{0, 0}};
  while (!path.empty()) {
    auto& [block, tried] = path.back();
    if (tried == blocks_[block].successors.size()) {
      rank_[block] = postorder_.size();
      postorder_.push_back(block);
      path.pop_back();
    } else if (const uint32_t next = blocks_[block].successors[tried++]; !seen[next]) {
      seen[next] = true;
      path.emplace_back(next, 0);
    }
  }
}

// Cooper, Harvey and Kennedy's iteration, taken edge by edge.
void ControlFlow::FindDominators() {
  std::vector<uint32_t>& parents = immediate_dominators_;
  parents.assign(blocks_.size(), kNone);
  parents[0] = 0;
  const auto nearest_common = [&](uint32_t a, uint32_t b) {
    while (a != b) {
      uint32_t& lower = rank_[a] < rank_[b] ? a : b;
      lower = parents[lower];
    }
    return a;
  };
  for (bool changed = true; std::exchange(changed, false);) {
    for (const uint32_t block : postorder_ | std::views::reverse) {
      for (const uint32_t next : blocks_[block].successors) {
        const uint32_t parent =
            parents[next] == kNone ? block : nearest_common(parents[next], block);
        changed |= std::exchange(parents[next], parent) != parent;
      }
    }
  }
}

std::vector<uint32_t> ControlFlow::DominatorsOf(uint32_t block) const {
  std::vector<uint32_t> dominators;
  if (rank_[block] == kNone) return dominators;
  while (block != 0) dominators.push_back(block = immediate_dominators_[block]);
  return dominators;
}

bool ControlFlow::Dominates(uint32_t dominator, uint32_t block) const {
  while (rank_[block] < rank_[dominator]) block = immediate_dominators_[block];
  return block == dominator;
}

std::vector<bool> ControlFlow::After(uint32_t block) const {
  std::vector<bool> reached(blocks_.size());
  for (std::vector<uint32_t> unread = {block}; !unread.empty();) {
    const Block& from = blocks_[unread.back()];
    unread.pop_back();
    for (const uint32_t next : from.successors) {
      if (!reached[next]) unread.push_back(next);
      reached[next] = true;
    }
  }
  return reached;
}

bool ControlFlow::HasLoop() const {
  return std::ranges::any_of(postorder_, [&](uint32_t block) {
    return std::ranges::any_of(blocks_[block].successors,
                               [&](uint32_t next) { return JumpsBack(block, next); });
  });
}

}  // namespace weft::ptx
