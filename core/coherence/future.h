#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "core/plan/pieces.h"
#include "core/plan/request.h"

namespace weft {

// When each piece will be used. Times are task numbers.
class Future {
 public:
  static constexpr uint32_t kNever = std::numeric_limits<uint32_t>::max();

  Future(const PlanRequest& request, const PieceTable& pieces);

  // An output's last use comes after every task.
  uint32_t NextUse(PieceId piece, uint32_t after) const;

 private:
  IdVector<PieceId, std::vector<uint32_t>> uses_;
};

}  // namespace weft
