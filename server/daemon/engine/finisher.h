#pragma once

#include <memory>

#include "server/daemon/engine/job_queue.h"
#include "server/daemon/engine/parts.h"
#include "server/daemon/engine/stopper.h"

namespace weft {

// Ends jobs. One whose end has to wait for the disk keeps its place in the queue meanwhile, so that
// nothing uses its data before then.
class Finisher : private EngineParts {
 public:
  Finisher(const EngineParts& parts, UnfinishedJobs& jobs, JobQueue& queue, Stopper& stopper)
      : EngineParts(parts), jobs_(jobs), queue_(queue), stopper_(stopper) {}

  // For a job that is neither with the worker nor staying in the queue.
  void End(Job& job, JobResult&& result);
  // As Engine's.
  void MarkFailed(const PieceSets& pieces, const absl::Status& why);

 private:
  void Continue(const std::shared_ptr<Job>& job);
  void Report(Job& job, JobResult&& result);

  UnfinishedJobs& jobs_;
  JobQueue& queue_;
  Stopper& stopper_;
};

}  // namespace weft
