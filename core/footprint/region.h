#pragma once

#include <vector>

#include "core/footprint/cases.h"

namespace weft {

// One case of one access to an operand.
struct Region {
  const MemoryUse* use = nullptr;
  LinearForm offset;
  Polytope points;
  bool is_exact = false;
  std::vector<Case::Variable> variables;
  std::vector<LinearForm> conditions;
  std::vector<Case::Value> inputs;  // Those of a stored value; empty unless all are known.
};

}  // namespace weft
