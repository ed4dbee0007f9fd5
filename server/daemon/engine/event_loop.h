#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace weft {

namespace local {
class RingChannel;
}

// The thread that owns one tenant's state. Post, Call and Stop are for any thread, the rest for
// that one.
class EventLoop {
 public:
  using Work = absl::AnyInvocable<void() &&>;
  // Dropping one cancels what it stands for.
  using Handle = std::shared_ptr<void>;

  EventLoop();
  ~EventLoop();

  // Runs later, in the order posted.
  void Post(Work work);
  // Posts it and waits. Not for the loop's own thread.
  void Call(Work work);
  // Waits for the background work that is running, and ends the thread. What is still posted, or is
  // posted later, is dropped.
  void Stop();

  // Runs `slow` on another thread, and then `done` on this one.
  void InBackground(Work slow, Work done);
  [[nodiscard]] Handle After(absl::Duration delay, Work work);
  // Calls `ready` once, when the descriptor can be read (or written).
  [[nodiscard]] Handle WhenReady(int fd, bool for_writing, Work ready);
  // Calls `poll` whenever frames may have come on the channel, or room for more to go, until the
  // handle is dropped, which must be before the channel goes. `poll` does a bounded amount, and
  // returns whether it did any. Its argument says if the other side has gone. While work keeps
  // coming the loop polls its channels in place, with no system call and no other thread.
  using Poll = absl::AnyInvocable<bool(const absl::Status& socket)>;
  [[nodiscard]] Handle Watch(local::RingChannel& rings, Poll poll);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
