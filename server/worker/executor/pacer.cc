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
  bool moved = false;
  std::erase_if(busy_, [&](PacedQueue* queue) {
    moved |= queue->Collect();
    queue->YieldIfDue(turns_.IsAnyRecalled(queue->devices_));
    return !queue->busy();
  });
  return Pump() || moved;
}

void Pacer::Rest() {
  PlaceSet busy;
  for (const PacedQueue* queue : busy_) {
    if (queue->busy()) busy.Add(queue->devices_);
  }
  PlaceSet awaited;
  PlaceSet wanted;
  for (const PacedQueue* queue : backlog_) {
    if (!awaited.Meets(queue->devices_)) wanted.Add(turns_.KeptFor(queue->devices_));
    awaited.Add(queue->devices_);
  }
  const PlaceSet given_back = turns_.Rest(busy, wanted);
  for (PacedQueue* queue : backlog_) queue->pauses_ += given_back.Meets(queue->devices_);
}

bool Pacer::Pump() {
  bool moved = false;
  PlaceSet awaited;  // By queues that are ahead in the backlog.
  for (size_t at = 0; at < backlog_.size();) {
    PacedQueue& queue = *backlog_[at];
    if (awaited.Meets(queue.devices_) || !MayIssue(queue)) {
      awaited.Add(queue.devices_);
      ++at;
      continue;
    }
    queue.IssueNext(queue.slice());
    NoteBusy(queue);
    if (queue.deferred_.empty()) std::erase(backlog_, &queue);
    moved = true;
  }
  return moved;
}

bool Pacer::MayIssue(const PacedQueue& queue) {
  Slicer::Time ahead{};
  for (const PacedQueue* other : busy_) {
    // Only one queue may print at a time, since all share standard output.
    if (other != &queue && other->printing_ && queue.prints_) return false;
    if (other->devices_.Meets(queue.devices_)) ahead += other->TimeAhead();
  }
  if (queue.traced_ && !queue.running_.empty()) return false;
  const std::chrono::nanoseconds slice = queue.slice();
  return (slice.count() == 0 || ahead <= slice / kLeadsInASlice) && turns_.Take(queue.devices_);
}

void Pacer::NoteBusy(PacedQueue& queue) {
  if (!std::ranges::contains(busy_, &queue)) busy_.push_back(&queue);
}

void Pacer::Forget(PacedQueue& queue) {
  std::erase(backlog_, &queue);
  std::erase(busy_, &queue);
}

}  // namespace weft
