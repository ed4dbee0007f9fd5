#pragma once

#include <memory>

#include "absl/functional/any_invocable.h"
#include "server/daemon/engine/event_waits.h"
#include "server/daemon/engine/job_queue.h"
#include "server/daemon/engine/parts.h"

namespace weft {

class SchedulerClient;

// Stops jobs before their end: for a cancel, a deadline, the run_time quota or a deadlock.
class Stopper : private EngineParts {
 public:
  // `on_dequeued` ends a job that has been taken out of the queue.
  Stopper(const EngineParts& parts, const TenantPolicy& policy,
          const SchedulerClient& scheduler_client, const UnfinishedJobs& jobs, JobQueue& queue,
          EventWaits& waits, absl::AnyInvocable<void(std::shared_ptr<Job>)> on_dequeued);

  // From a job's submission until its end.
  void Watch(Job& job);
  void Forget(Job& job);

  // As Engine's.
  void Cancel(JobId id, absl::Status why);
  void Withdraw(JobId id, absl::Status why);

  void WatchRunTimes();  // Call it when the policy changes.
  void LookForDeadlockSoon();
  void StopAwaiting(Job& job);

 private:
  void Expire(const Job& job, absl::Duration limit);
  void Enforce(Job& job);

  const TenantPolicy& policy_;
  const SchedulerClient& scheduler_client_;
  const UnfinishedJobs& jobs_;
  JobQueue& queue_;
  EventWaits& waits_;
  absl::AnyInvocable<void(std::shared_ptr<Job>)> on_dequeued_;
  EventLoop::Handle deadlock_timer_;
  EventLoop::Handle run_timer_;
};

}  // namespace weft
