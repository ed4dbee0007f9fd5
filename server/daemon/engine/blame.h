// Finds the task that was running when a worker died.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "server/daemon/engine/in_flight_jobs.h"

namespace weft {

// The size of an in-flight job's `progress`: the worker's count of commits, and then the marker.
constexpr uint64_t kProgressBytes = 8;

// For an in-flight job whose `progress` is new: sets the count to its base, and clears the marker.
void ResetProgress(const InFlightJob& sent);

// Makes the steps of each block run one by one, with each task on a device first writing its label
// to a marker in host memory. Returns the region to bind to the in-flight job's `progress`.
RegionId MarkTasks(Plan& plan);

// The error for an in-flight job that was running when its worker died.
absl::Status Blame(const InFlightJob& sent, const absl::Status& death, bool ran_alone);

}  // namespace weft
