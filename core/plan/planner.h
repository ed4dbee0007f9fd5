// The planner: a pure function from a checked graph and the state of its data to a plan.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/coherence/piece_state.h"
#include "core/plan/request.h"

namespace weft {

// Places the tasks, follows MSIR through them, runs the passes and cuts the segments. It refuses a
// job that reads data with no value, or has a task too large for its device.
absl::StatusOr<PlannedJob> PlanJob(const PlanRequest& request);

// Where the values are when `job`, which was planned for `request`, is at one of its stops. It
// takes about as long as planning did.
absl::StatusOr<std::vector<PieceAtStop>> PiecesAtStop(PlanRequest request, const PlannedJob& job,
                                                      uint32_t instruction);

// Reduces the states to what PlanJob may depend on, so that one plan serves many states.
IdVector<PieceId, EntryState> EntryStates(const IdVector<PieceId, PieceState>& states,
                                          bool placement_is_open);

// A copy that makes a stored piece valid where a plan counts on that. Fetches run as a plan of
// their own in front of the job's, so the job's serves unchanged whether its data is in place or
// not.
struct Fetch {
  PieceId piece{};
  Place from = Place::kHost;
  Place to = Place::kHost;
  uint64_t bytes = 0;
};

std::vector<Fetch> MissingInstances(const PlannedJob& job,
                                    const IdVector<PieceId, PieceState>& states);

// Regions 2k and 2k + 1 are the source and the target of fetch k.
Plan PlanFetches(std::span<const Fetch> fetches);

}  // namespace weft
