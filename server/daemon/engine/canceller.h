#pragma once

#include "server/daemon/engine/event_waits.h"
#include "server/daemon/engine/in_flight_jobs.h"
#include "server/daemon/engine/job_queue.h"
#include "server/daemon/machine/turns.h"

namespace weft {

// Ends jobs early: for a cancel, a deadline, the run_time quota or a deadlock.
class Canceller {
 public:
  // `on_dequeued` ends a job that this has taken out of the queue.
  Canceller(DeferredWork& deferred_work, WorkerSupervisor& worker, const InFlightJobs& in_flight,
            const TenantPolicy& policy, const SchedulerClient& scheduler_client,
            const UnfinishedJobs& jobs, JobQueue& queue, EventWaits& waits,
            absl::AnyInvocable<void(std::shared_ptr<Job>)> on_dequeued)
      : deferred_work_(deferred_work),
        worker_(worker),
        in_flight_(in_flight),
        policy_(policy),
        scheduler_client_(scheduler_client),
        jobs_(jobs),
        queue_(queue),
        waits_(waits),
        on_dequeued_(std::move(on_dequeued)) {}

  // Call Watch when a job is submitted, and Forget when it ends.
  void Watch(Job& job);
  void Forget(Job& job);

  // Engine's calls of the same names describe these two.
  void Cancel(JobId id, absl::Status why);
  void Withdraw(JobId id, absl::Status why);

  // Call this when the policy changes.
  void WatchRunTimes();
  void LookForDeadlockSoon();
  void StopAwaiting(Job& job);

 private:
  void Enforce(Job& job);

  DeferredWork& deferred_work_;
  WorkerSupervisor& worker_;
  const InFlightJobs& in_flight_;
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
