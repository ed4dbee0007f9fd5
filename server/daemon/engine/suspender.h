#pragma once

#include <memory>

#include "absl/status/status.h"
#include "server/daemon/engine/event_waits.h"
#include "server/daemon/engine/parts.h"
#include "server/daemon/engine/reports.h"
#include "server/daemon/engine/run_preparer.h"
#include "server/daemon/engine/stopper.h"

namespace weft {

// Takes running jobs back to their places in the queue: when asked to, and when they hold memory
// that others need while they wait for a client.
//
// At its stop, a job's changes to stored data are committed, and the values of its own variables
// are copied to host memory. The rest of it is then a run of its own, which starts from those.
class Suspender : private EngineParts {
 public:
  Suspender(const EngineParts& parts, RunPreparer& preparer, EventWaits& waits, Stopper& stopper,
            Reports& reports)
      : EngineParts(parts),
        preparer_(preparer),
        waits_(waits),
        stopper_(stopper),
        reports_(reports) {}

  // As Engine's.
  void Suspend(const std::shared_ptr<Job>& job);
  void Resume(const std::shared_ptr<Job>& job, Hold before_start);
  // For a job that is submitted with the progress that it made under an earlier daemon.
  void TakeUp(const std::shared_ptr<Job>& job);
  // As Evictor wants it.
  bool Unpin(Place place);

  // As InFlightJobs::Listener has them. A job is back in the queue by the time of the second.
  absl::Status OnStopped(InFlightJob& sent, const from_worker::Finished& finished);
  void OnRequeued(const std::shared_ptr<Job>& job);

 private:
  void AskWorker(const Job& job, bool keeps_variables);
  std::shared_ptr<void> KeepModules(const InFlightJob& sent);
  void AwaitInQueue(const std::shared_ptr<Job>& job);

  RunPreparer& preparer_;
  EventWaits& waits_;
  Stopper& stopper_;
  Reports& reports_;
};

}  // namespace weft
