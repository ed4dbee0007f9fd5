#include "core/coherence/future.h"

#include <algorithm>

namespace weft {

Future::Future(const PlanRequest& request, const PieceTable& pieces) : uses_(pieces.size()) {
  uint32_t time = 0;
  for (const Task& task : request.graph.tasks) {
    pieces.ForEachUse(task, [&](const PieceUse& use) { uses_[use.piece].push_back(time); });
    ++time;
  }
  for (const VariableId output : request.shape.outputs) {
    pieces.ForEachPiece(output, [&](PieceId piece) { uses_[piece].push_back(time); });
  }
}

uint32_t Future::NextUse(PieceId piece, uint32_t after) const {
  const auto next = std::ranges::upper_bound(uses_[piece], after);
  return next == uses_[piece].end() ? kNever : *next;
}

}  // namespace weft
