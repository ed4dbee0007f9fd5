#pragma once

#include <string>
#include <vector>

#include "server/daemon/engine/canceller.h"
#include "server/daemon/engine/event_waits.h"
#include "server/daemon/engine/snapshots.h"

namespace weft {

// Acts on what the worker says about jobs. The worker is not trusted, so each message is checked.
// It may also be about a job that has since been given up.
class WorkerMessages {
 public:
  WorkerMessages(DeferredWork& deferred_work, WorkerSupervisor& worker, InFlightJobs& in_flight,
                 EventWaits& waits, Canceller& canceller, Snapshots& snapshots)
      : deferred_work_(deferred_work),
        worker_(worker),
        in_flight_(in_flight),
        waits_(waits),
        canceller_(canceller),
        snapshots_(snapshots) {}

  void Hear(FromWorker& message);
  // Passes the spans to the job's caller, if the job is traced.
  void Trace(std::shared_ptr<Job> job, std::vector<TraceSpan> spans);
  // Has the job wait for a signal, whether it is in the worker or back in the queue.
  void Await(const std::shared_ptr<Job>& job, const std::string& event);

 private:
  std::shared_ptr<Job> JobOf(Ticket ticket) const;

  void On(const from_worker::Committed& committed) { in_flight_.OnCommitted(committed.ticket); }
  void On(const from_worker::Finished& finished) { in_flight_.OnFinished(finished); }
  void On(from_worker::Traced& traced);
  void On(from_worker::Printed& printed);
  void On(from_worker::Emitted& emitted);
  void On(const from_worker::Signalled& signalled);
  void On(const from_worker::Awaiting& awaiting);
  void On(const from_worker::Saving& saving);
  template <typename ForTheSupervisor>
  void On(const ForTheSupervisor& /*message*/) {}

  void TakeSignal(Job& job, const std::string& event);
  void Wake(Ticket ticket);
  void Save(Ticket ticket, uint32_t index);
  void EndSave(Job& job, const absl::Status& status);

  DeferredWork& deferred_work_;
  WorkerSupervisor& worker_;
  InFlightJobs& in_flight_;
  EventWaits& waits_;
  Canceller& canceller_;
  Snapshots& snapshots_;
};

}  // namespace weft
