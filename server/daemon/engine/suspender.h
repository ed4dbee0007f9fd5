#pragma once

#include "server/daemon/engine/run_preparer.h"
#include "server/daemon/engine/worker_messages.h"

namespace weft {

// Takes running jobs back to their places in the queue: on request, and when they hold memory that
// others need while they wait for a client.
//
// At its stop, a job's changes to stored data are committed, and the values of its own variables
// are copied to host memory. The rest of the job is then a new run, which starts from those values.
class Suspender {
 public:
  Suspender(DeferredWork& deferred_work, Memory& memory, DataStore& data_store,
            WorkerSupervisor& worker, InFlightJobs& in_flight, RunPreparer& preparer,
            EventWaits& waits, Canceller& canceller, WorkerMessages& messages)
      : deferred_work_(deferred_work),
        memory_(memory),
        data_store_(data_store),
        worker_(worker),
        in_flight_(in_flight),
        preparer_(preparer),
        waits_(waits),
        canceller_(canceller),
        messages_(messages) {}

  // Engine's calls of the same names describe these two.
  void Suspend(const std::shared_ptr<Job>& job);
  void Resume(const std::shared_ptr<Job>& job, Hold before_start);
  // Applies the progress that a newly submitted job made under an earlier daemon, if it made any.
  void TakeUp(const std::shared_ptr<Job>& job);
  // This is the evictor's `unpin`.
  bool Unpin(Place place);

  // This is InFlightJobs::Listener::on_stopped.
  absl::Status OnStopped(InFlightJob& sent, const from_worker::Finished& finished);
  // Call this when a job is back in the queue. It completes a suspension that was asked for.
  void OnRequeued(const std::shared_ptr<Job>& job);

 private:
  void AskWorker(const Job& job, bool keeps_variables);
  std::shared_ptr<void> KeepModules(const InFlightJob& sent);
  void AwaitInQueue(const std::shared_ptr<Job>& job);

  DeferredWork& deferred_work_;
  Memory& memory_;
  DataStore& data_store_;
  WorkerSupervisor& worker_;
  InFlightJobs& in_flight_;
  RunPreparer& preparer_;
  EventWaits& waits_;
  Canceller& canceller_;
  WorkerMessages& messages_;
};

}  // namespace weft
