// A job's inputs and outputs, in host memory of its own or in its client's.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "server/daemon/engine/in_flight_jobs.h"

namespace weft {

// True if a plan can use the shared bytes where they are, without a copy.
bool IsDirect(const Layout& layout, const SharedBytes& bytes);

// Gives each input and output that has bytes a region of its own, in place of the plan's one for
// all, so that each can be anywhere. Returns those regions.
std::vector<RegionId> SplitTransfers(const PlanSet& plan_set, PlannedJob& planned);

// The plan that copies the one input or output of a graph with no tasks to or from a device.
PlannedJob PlanTransfer(const PlanSet& plan_set, Place device);

// Allocates the job's `transfers`, and copies its inputs there.
absl::Status PlaceTransfers(InFlightJob& sent, Memory& memory, std::optional<Shortfall>& shortfall);
// Returns the outputs of a job that has succeeded.
std::vector<HostArray> TakeOutputs(const InFlightJob& sent);

}  // namespace weft
