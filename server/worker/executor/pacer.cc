#include "server/worker/executor/pacer.h"

#include <algorithm>

#include "server/worker/executor/paced_queue.h"

namespace weft {
namespace {

// The next slice is queued when the device has about so much left to do: long enough to hide a
// launch, and short next to a slice.
constexpr int kLeadsInASlice = 3;

}  // namespace

bool Pacer::Poll() {
  slice_ = turn_.slice();
  const bool recalled = turn_.recalled();
  bool moved = false;
  std::erase_if(busy_, [&](PacedLane* lane) {
    moved |= lane->Collect();
    lane->YieldIfDue(recalled);
    return !lane->busy();
  });
  return Pump() || moved;
}

void Pacer::Rest() {
  if (std::ranges::any_of(busy_, &PacedLane::busy) || !turn_.Rest(/*has_more=*/!backlog_.empty()))
    return;
  for (PacedLane* lane : backlog_) ++lane->pauses_;
}

bool Pacer::Pump() {
  bool moved = false;
  for (; !backlog_.empty() && MayIssue(*backlog_.front()); moved = true) {
    PacedLane* lane = backlog_.front();
    lane->IssueNext(turn_.slice());
    NoteBusy(*lane);
    if (lane->deferred_.empty()) backlog_.pop_front();
  }
  return moved;
}

bool Pacer::MayIssue(const PacedLane& lane) {
  Slicer::Time ahead{};
  for (const PacedLane* other : busy_) {
    // Output can be told apart only by when it comes.
    if (other != &lane && other->printing_ && lane.prints_) return false;
    ahead += other->TimeAhead();
  }
  if (lane.traced_ && !lane.running_.empty()) return false;
  const std::chrono::nanoseconds slice = turn_.slice();
  return (slice.count() == 0 || ahead <= slice / kLeadsInASlice) && turn_.Take();
}

void Pacer::NoteBusy(PacedLane& lane) {
  if (!std::ranges::contains(busy_, &lane)) busy_.push_back(&lane);
}

void Pacer::Forget(PacedLane& lane) {
  std::erase(backlog_, &lane);
  std::erase(busy_, &lane);
}

}  // namespace weft
