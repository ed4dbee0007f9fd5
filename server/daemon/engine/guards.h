// Telling backings of changes. A copy on disk counts as the present value unless it has been told,
// so no job, upload or loan may change data until its backing has said go.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/daemon/engine/deferred_work.h"
#include "server/daemon/engine/in_flight_jobs.h"

namespace weft {

// Warns each backing that has yet to be warned, and holds its data until it says go. If there is
// none, it returns false, and `then` is never called.
bool WarnBackings(std::span<const DataRef> arrays, DeferredWork& deferred_work,
                  EventLoop::Work then = nullptr);

// Whether a job that may write it is with the worker. Its claims alone don't say: they also name
// fetches, and whatever an in-flight job that was dropped came after.
bool IsBeingChanged(const StoredData& data, const InFlightJobs& in_flight);

// Takes back a warning of a change that didn't come, unless it still may.
void CallOffWarning(StoredData& data, const InFlightJobs& in_flight, DeferredWork& deferred_work);

// The arrays that a plan may write from this phase on, until it next awaits an event outside a
// loop. It leaves out those with no backing to warn.
std::vector<DataRef> ArraysToGuard(const PreparedRun& run, const PlannedJob& planned,
                                   uint32_t first_phase);

}  // namespace weft
