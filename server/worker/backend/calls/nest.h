// Nested loops over several arrays at once.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/plan/plan.h"

namespace weft {

// The outermost loop comes first. None has just one pass, and no two could be one.
struct Nest {
  struct Loop {
    int64_t count = 1;
    std::array<int64_t, 3> strides = {};  // Of each array.
  };

  int64_t Count() const;
  // The sum of each array's strides, at one of the Count() positions.
  std::array<int64_t, 3> OffsetsAt(int64_t position) const;
  // Removes the innermost loop. With none, it returns one of a single pass.
  Loop TakeLast();

  std::vector<Loop> loops;
};

// For gemm: the stacks of a, b and c, broadcast to c's. The strides are in elements.
Nest StacksOf(const CallOperand& a, const CallOperand& b, const CallOperand& c);

// For a copy or a fill: the source's and the target's strides, in bytes. The target's get smaller
// inwards. The loops go over units of `unit` bytes, which divide an element.
Nest MoveOf(const CallStep& step, uint32_t unit);

// The widest unit, of up to 16 bytes, that a move's addresses and sizes allow.
uint32_t UnitOf(const CallStep& step, const void* from, const void* to);

}  // namespace weft
