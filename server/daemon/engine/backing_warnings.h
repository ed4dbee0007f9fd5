// A copy on disk counts as the data's present value until it is warned of a change. So no job,
// upload or loan may change data until its backing has answered that warning.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/daemon/engine/deferred_work.h"
#include "server/daemon/engine/in_flight_jobs.h"

namespace weft {

// Warns each backing that has not been warned, holds its data until it answers, and then calls
// `then`. If none needs a warning, this returns false and never calls `then`.
bool WarnBackings(std::span<const DataRef> arrays, DeferredWork& deferred_work,
                  EventLoop::Work then = nullptr);

// Marks the pieces as failed, and warns their backings. No job may be using their data.
void FailPieces(const PieceSets& pieces, const absl::Status& why, DeferredWork& deferred_work);

// True if the worker has a job that may write the data. The data's claims alone don't say so, since
// they also name fetches and the predecessors of dropped jobs.
bool IsBeingChanged(const StoredData& data, const InFlightJobs& in_flight);

// Takes back a warning, if the change did not come and no longer can.
void CallOffWarning(StoredData& data, const InFlightJobs& in_flight, DeferredWork& deferred_work);

// The arrays that a plan may write from this phase on, until it next awaits an event outside a
// loop. It leaves out those with no backing to warn.
std::vector<DataRef> ArraysToWarn(const PreparedRun& run, const PlannedJob& planned,
                                  uint32_t first_phase);

}  // namespace weft
