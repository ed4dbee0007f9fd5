#pragma once

#include "server/daemon/engine/canceller.h"
#include "server/daemon/engine/job_queue.h"

namespace weft {

// Ends jobs. If a job's end has to wait for the disk, the job keeps its place in the queue
// meanwhile, so that nothing uses its data before then.
class Finisher {
 public:
  Finisher(DeferredWork& deferred_work, const InFlightJobs& in_flight, UnfinishedJobs& jobs,
           JobQueue& queue, Canceller& canceller)
      : deferred_work_(deferred_work),
        in_flight_(in_flight),
        jobs_(jobs),
        queue_(queue),
        canceller_(canceller) {}

  // The job must have left both the queue and the worker.
  void End(Job& job, JobResult&& result);

 private:
  void Continue(const std::shared_ptr<Job>& job);
  void Report(Job& job, JobResult&& result);

  DeferredWork& deferred_work_;
  const InFlightJobs& in_flight_;
  UnfinishedJobs& jobs_;
  JobQueue& queue_;
  Canceller& canceller_;
};

}  // namespace weft
