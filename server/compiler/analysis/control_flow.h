// A function's control-flow graph, with its dominators.
#pragma once

#include <cstdint>
#include <ranges>
#include <vector>

#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

class ControlFlow {
 public:
  // A basic block: a run of the body's statements. Block 0 is where the function starts.
  struct Block {
    uint32_t begin = 0;
    uint32_t end = 0;
    std::vector<uint32_t> successors;    // The next block comes first, if it is one.
    std::vector<uint32_t> predecessors;  // Those that can run.
  };

  // The function must have been verified.
  explicit ControlFlow(const Function& function);

  // The last is empty, and follows every return. A trap has no successor.
  const std::vector<Block>& blocks() const { return blocks_; }
  uint32_t exit() const { return blocks_.size() - 1; }

  // The blocks that every path from the start to `block` passes through, nearest first. Empty if
  // there is no such path.
  std::vector<uint32_t> DominatorsOf(uint32_t block) const;
  uint32_t NearestDominatorOf(uint32_t block) const { return immediate_dominators_[block]; }
  // A block dominates itself. Both must be able to run.
  bool Dominates(uint32_t dominator, uint32_t block) const;
  // The blocks that can run. Each comes after its predecessors, but for those that jump back to it.
  auto InOrder() const { return postorder_ | std::views::reverse; }
  bool JumpsBack(uint32_t from, uint32_t to) const { return rank_[to] >= rank_[from]; }
  // For each block, whether it can run after `block`. If `block` itself can, it is in a loop.
  std::vector<bool> After(uint32_t block) const;
  bool HasLoop() const;

 private:
  void Split(const Function& function);
  void Connect(const Function& function);
  void FindPostorder();
  void FindDominators();

  std::vector<Block> blocks_;
  std::vector<uint32_t> postorder_;  // Of the blocks that can run.
  std::vector<uint32_t> rank_;       // Each block's position in that order.
  std::vector<uint32_t> immediate_dominators_;
};

}  // namespace weft::ptx
