#pragma once

#include <vector>

namespace weft {

// Where a CallStep's buffers are, for one job.
struct CallAddresses {
  std::vector<void*> operands;       // Null for an empty operand.
  std::vector<const void*> factors;  // One for each of factor_buffers; none for constant factors.
};

}  // namespace weft
