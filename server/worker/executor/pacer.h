#pragma once

#include <deque>
#include <vector>

#include "server/worker/executor/turns.h"

namespace weft {

class PacedQueue;

// Admits the work of a worker's PacedQueues to the devices during the worker's turns, first come,
// first served on each device. While other workers may want a turn, it queues little ahead, so that
// the turn can be returned quickly. It must outlive the queues.
class Pacer {
 public:
  Turns& turns() { return turns_; }

  // Call Poll before each pass over the jobs, and Rest after it. Poll returns true if work has
  // finished or been issued. Rest gives up the turn of each device that is idle.
  bool Poll();
  void Rest();

 private:
  friend class PacedQueue;

  bool Pump();
  bool MayIssue(const PacedQueue& queue);
  void NoteBusy(PacedQueue& queue);
  void Forget(PacedQueue& queue);

  Turns turns_;
  std::deque<PacedQueue*> backlog_;  // The queues with deferred work.
  std::vector<PacedQueue*> busy_;    // The queues with running work.
};

}  // namespace weft
