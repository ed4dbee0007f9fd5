#pragma once

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace weft {

namespace local {
class RingChannel;
}

// The thread that owns one tenant's state. Any thread may call Post, Call and Stop. The other calls
// are for the loop's own thread.
class EventLoop {
 public:
  using Work = absl::AnyInvocable<void() &&>;
  // Dropping a handle cancels the timer or the watch that it stands for.
  using Handle = std::shared_ptr<void>;

  EventLoop();
  ~EventLoop();

  // Runs the work later, in the order posted.
  void Post(Work work);
  // Posts the work and waits for it. The loop's own thread must not call this.
  void Call(Work work);
  // Waits for the background work that is running, and ends the thread. What is still posted, or is
  // posted later, is dropped.
  void Stop();

  // Runs `slow` on another thread, and then `done` on this one.
  void InBackground(Work slow, Work done);
  [[nodiscard]] Handle After(absl::Duration delay, Work work);
  // Calls `ready` once, when the descriptor can be read (or written).
  [[nodiscard]] Handle WhenReady(int fd, bool for_writing, Work ready);
  // Calls `poll` whenever frames may have arrived on the channel, or there may be room to send
  // more. Drop the handle before destroying the channel. `poll` does a bounded amount of work, and
  // returns true if it did any. Its argument is an error once the other side has gone. While work
  // keeps coming, the loop polls without a system call or another thread.
  using Poll = absl::AnyInvocable<bool(const absl::Status& socket)>;
  [[nodiscard]] Handle Watch(local::RingChannel& rings, Poll poll);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
