#pragma once

#include <deque>
#include <vector>

#include "absl/status/status.h"
#include "server/worker/executor/turn.h"

namespace weft {

class PacedLane;

// Lets a worker's lanes reach their devices in the worker's turn, first come, first served. While
// others may want the turn, little is queued ahead, so that it can soon be given back.
class Pacer {
 public:
  Turn& turn() { return turn_; }

  // These two go around each look at the jobs. Poll says whether anything has moved.
  bool Poll();
  void Rest();

 private:
  friend class PacedLane;

  bool Pump();
  bool MayIssue(const PacedLane& lane);
  void NoteBusy(PacedLane& lane);
  void Forget(PacedLane& lane);

  Turn turn_;
  std::chrono::nanoseconds slice_{};  // As of the last Poll.
  std::deque<PacedLane*> backlog_;    // Those that have work put off.
  std::vector<PacedLane*> busy_;      // Those that have work running.
};

}  // namespace weft
