#include "server/daemon/engine/job.h"

#include "absl/log/absl_check.h"

namespace weft {
namespace {

bool CanFollow(Job::State next, Job::State last) {
  using enum Job::State;
  switch (next) {
    case kQueued:
      return last == kInFlight || last == kCopyingOut || last == kSuspended;
    case kInFlight:
    case kSuspended:
      return last == kQueued;
    case kCopyingOut:
      return last == kInFlight;
    case kEnding:
      return last == kQueued || last == kCopyingOut || last == kSuspended;
    case kEnded:
      return last != kInFlight && last != kEnded;
  }
  return false;
}

}  // namespace

void Job::MoveTo(State next) {
  ABSL_CHECK(CanFollow(next, state))
      << std::to_underlying(state) << " to " << std::to_underlying(next);
  state = next;
}

uint64_t Job::HeapBytes() const {
  uint64_t bytes = 2048 + request.parameters.size() + signals.size() * 64;
  for (const std::string& input : request.inputs) bytes += input.size();
  return bytes;
}

}  // namespace weft
