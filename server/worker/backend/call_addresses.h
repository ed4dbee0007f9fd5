#pragma once

#include <vector>

namespace weft {

// Where a CallStep's buffers are, for one job.
struct CallAddresses {
  std::vector<void*> operands;       // Null for an empty one.
  std::vector<const void*> factors;  // Of factor_buffers: none if the factors are constants.
};

}  // namespace weft
