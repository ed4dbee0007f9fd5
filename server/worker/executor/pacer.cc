#include "server/worker/executor/pacer.h"

#include <algorithm>

#include "server/worker/executor/paced_queue.h"

namespace weft {
namespace {

// The next slice is queued when the device has about a third of a slice left to run, which is long
// enough to hide a launch.
constexpr int kLeadsInASlice = 3;

}  // namespace

bool Pacer::Poll() {
  slice_ = turn_.slice();
  const bool recalled = turn_.recalled();
  bool moved = false;
  std::erase_if(busy_, [&](PacedQueue* queue) {
    moved |= queue->Collect();
    queue->YieldIfDue(recalled);
    return !queue->busy();
  });
  return Pump() || moved;
}

void Pacer::Rest() {
  if (std::ranges::any_of(busy_, &PacedQueue::busy) || !turn_.Rest(/*has_more=*/!backlog_.empty()))
    return;
  for (PacedQueue* queue : backlog_) ++queue->pauses_;
}

bool Pacer::Pump() {
  bool moved = false;
  for (; !backlog_.empty() && MayIssue(*backlog_.front()); moved = true) {
    PacedQueue* queue = backlog_.front();
    queue->IssueNext(turn_.slice());
    NoteBusy(*queue);
    if (queue->deferred_.empty()) backlog_.pop_front();
  }
  return moved;
}

bool Pacer::MayIssue(const PacedQueue& queue) {
  Slicer::Time ahead{};
  for (const PacedQueue* other : busy_) {
    // Only one queue may print at a time, since all share standard output.
    if (other != &queue && other->printing_ && queue.prints_) return false;
    ahead += other->TimeAhead();
  }
  if (queue.traced_ && !queue.running_.empty()) return false;
  const std::chrono::nanoseconds slice = turn_.slice();
  return (slice.count() == 0 || ahead <= slice / kLeadsInASlice) && turn_.Take();
}

void Pacer::NoteBusy(PacedQueue& queue) {
  if (!std::ranges::contains(busy_, &queue)) busy_.push_back(&queue);
}

void Pacer::Forget(PacedQueue& queue) {
  std::erase(backlog_, &queue);
  std::erase(busy_, &queue);
}

}  // namespace weft
