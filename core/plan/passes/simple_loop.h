#pragma once

#include <cstdint>
#include <optional>

#include "core/plan/plan.h"

namespace weft {

// A loop whose whole body is one block. It points into its plan.
struct SimpleLoop {
  // Returns the loop whose whole body is the Run at that instruction, if there is one.
  static std::optional<SimpleLoop> Around(const Plan& plan, uint32_t run);

  bool ChangesFlag(const Step& step) const;
  bool ReadsIndex(const Step& step) const;

  const Plan& plan;
  uint32_t head = 0;                               // Its first test.
  const instruction::JumpIfClear* test = nullptr;  // Null if it is only counted.
  const instruction::JumpIfCounted& count;
  const Block& body;
};

}  // namespace weft
