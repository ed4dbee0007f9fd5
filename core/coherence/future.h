#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "core/plan/pieces.h"
#include "core/plan/request.h"

namespace weft {

// Tells the planner when each piece is next used. Times are task numbers.
class Future {
 public:
  static constexpr uint32_t kNever = std::numeric_limits<uint32_t>::max();

  Future(const PlanRequest& request, const PieceTable& pieces)
      : request_(request), pieces_(pieces) {}

  // Returns kNever if there is no later use. An output's last use comes after every task.
  uint32_t NextUse(PieceId piece, uint32_t after) const;

 private:
  void ForEachUse(absl::FunctionRef<void(PieceId, uint32_t time)> visit) const;
  void ListUses() const;

  const PlanRequest& request_;
  const PieceTable& pieces_;
  // The times of all uses, grouped by piece, and the start of each group. They are listed on
  // demand, because many plans never need them.
  mutable std::vector<uint32_t> times_;
  mutable std::vector<size_t> starts_;
};

}  // namespace weft
