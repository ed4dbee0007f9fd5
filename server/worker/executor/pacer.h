#pragma once

#include <deque>
#include <vector>

#include "absl/status/status.h"
#include "server/worker/executor/turn.h"

namespace weft {

class PacedQueue;

// Lets a worker's execution queues reach their devices in the worker's turn, first come, first
// served. While others may want the turn, little is queued ahead, so that it can soon be given
// back.
class Pacer {
 public:
  Turn& turn() { return turn_; }

  // These two go around each look at the jobs. Poll says whether anything has moved.
  bool Poll();
  void Rest();

 private:
  friend class PacedQueue;

  bool Pump();
  bool MayIssue(const PacedQueue& queue);
  void NoteBusy(PacedQueue& queue);
  void Forget(PacedQueue& queue);

  Turn turn_;
  std::chrono::nanoseconds slice_{};  // As of the last Poll.
  std::deque<PacedQueue*> backlog_;   // Those that have work put off.
  std::vector<PacedQueue*> busy_;     // Those that have work running.
};

}  // namespace weft
