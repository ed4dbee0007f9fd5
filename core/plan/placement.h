#pragma once

#include "core/graph/graph.h"
#include "core/plan/pieces.h"
#include "core/plan/request.h"

namespace weft {

// Whether PlaceTasks has any choice to make, and so looks at where stored data is.
bool PlacementIsOpen(const Graph& graph, size_t device_count);

// Gives each unplaced task the open device on which it could start first, counting the copies that
// it needs and the work already there. The tasks of one loop or branch share a device, which can
// then drive it.
IdVector<TaskId, Place> PlaceTasks(const PlanRequest& request, const PieceTable& pieces);

}  // namespace weft
