#pragma once

#include <string>
#include <vector>

#include "server/daemon/engine/in_flight_jobs.h"
#include "server/daemon/engine/job_queue.h"

namespace weft {

// Says what holds up a job that has not started, in words that follow "it waits for".
std::string DescribeWait(const Job& job, const JobQueue& queue, const InFlightJobs& in_flight);

// Jobs that wait on each other in a cycle, if there are any.
struct Deadlock {
  std::vector<JobId> jobs;
  absl::Status error;
};
Deadlock FindDeadlock(const UnfinishedJobs& jobs, const JobQueue& queue);

}  // namespace weft
