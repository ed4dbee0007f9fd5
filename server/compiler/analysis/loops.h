// A function's natural loops.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "server/compiler/analysis/control_flow.h"

namespace weft::ptx {

class Loops {
 public:
  // Loop 0 stands for the whole function. A loop's number is above its parent's.
  struct Loop {
    uint32_t header = 0;
    uint32_t parent = 0;
    std::vector<uint32_t> latches;                     // The blocks that jump back to the header.
    std::vector<std::pair<uint32_t, uint32_t>> exits;  // The edges that leave it.
  };

  explicit Loops(const ControlFlow& flow);

  // If not, some cycle can be entered at two blocks, and is no loop here.
  bool is_reducible() const { return is_reducible_; }
  const std::vector<Loop>& all() const { return loops_; }
  uint32_t Around(uint32_t block) const { return innermost_[block]; }
  // A loop contains itself.
  bool Contains(uint32_t outer, uint32_t inner) const;

 private:
  std::vector<Loop> loops_{1};
  std::vector<uint32_t> innermost_;
  bool is_reducible_ = true;
};

}  // namespace weft::ptx
