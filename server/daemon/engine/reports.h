#pragma once

#include <memory>
#include <vector>

#include "server/daemon/engine/event_waits.h"
#include "server/daemon/engine/parts.h"
#include "server/daemon/engine/snapshots.h"
#include "server/daemon/engine/stopper.h"

namespace weft {

// Acts on what the worker says of jobs. It is distrusted, and may also speak of an in-flight job
// that has been given up.
class Reports : private EngineParts {
 public:
  Reports(const EngineParts& parts, EventWaits& waits, Stopper& stopper, Snapshots& snapshots)
      : EngineParts(parts), waits_(waits), stopper_(stopper), snapshots_(snapshots) {}

  void Hear(FromWorker& message);
  // Passes the spans on, if the job is traced.
  void Trace(std::shared_ptr<Job> job, std::vector<TraceSpan> spans);
  // Has the job wait for a signal, in the worker or, if it has been suspended there, in the queue.
  void Await(const std::shared_ptr<Job>& job, const std::string& event);

 private:
  std::shared_ptr<Job> JobOf(Ticket ticket) const;

  void On(const from_worker::Committed& committed) { in_flight.OnCommitted(committed.ticket); }
  void On(const from_worker::Finished& finished) { in_flight.OnFinished(finished); }
  void On(from_worker::Traced& traced);
  void On(from_worker::Printed& printed);
  void On(from_worker::Emitted& emitted);
  void On(const from_worker::Signalled& signalled);
  void On(const from_worker::Awaiting& awaiting);
  void On(const from_worker::Saving& saving);
  template <typename ForTheConnection>
  void On(const ForTheConnection& /*message*/) {}

  void TakeSignal(Job& job, const std::string& event);
  void Wake(Ticket ticket);
  void Save(Ticket ticket, uint32_t index);
  void EndSave(Job& job, const absl::Status& status);

  EventWaits& waits_;
  Stopper& stopper_;
  Snapshots& snapshots_;
};

}  // namespace weft
