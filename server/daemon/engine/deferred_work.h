#pragma once

#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/daemon/engine/event_loop.h"

namespace weft {

// Does its work when it goes.
struct AtEnd {
  ~AtEnd() { std::move(work)(); }

  EventLoop::Work work;
};

// An engine's deferred work, which is dropped when the engine goes.
class DeferredWork {
 public:
  DeferredWork(EventLoop& loop, absl::AnyInvocable<void()> look_again)
      : loop_(loop), look_again_(std::move(look_again)) {}

  EventLoop& loop() const { return loop_; }
  // Something that the queue may be waiting for has happened.
  void LookAgain() { look_again_(); }

  EventLoop::Work IfAlive(EventLoop::Work work) const {
    return [alive = std::weak_ptr(alive_), work = std::move(work)]() mutable {
      if (!alive.expired()) std::move(work)();
    };
  }

  // Callers' code runs only from here, so it never finds the engine in the middle of something.
  // It is for any thread.
  void Later(EventLoop::Work work) const { loop_.Post(IfAlive(std::move(work))); }

  template <typename T, typename Value>
  void Reply(absl::AnyInvocable<void(T) &&> done, Value&& value) const {
    loop_.Post([alive = std::weak_ptr(alive_), done = std::move(done),
                value = std::forward<Value>(value)]() mutable {
      if (!alive.expired()) std::move(done)(std::move(value));
    });
  }

  // `slow` may outlive the engine, so it must own what it uses.
  void InBackground(absl::AnyInvocable<absl::Status() &&> slow,
                    absl::AnyInvocable<void(absl::Status) &&> done) const {
    auto status = std::make_shared<absl::Status>();
    loop_.InBackground(
        [status, slow = std::move(slow)]() mutable { *status = std::move(slow)(); },
        IfAlive([status, done = std::move(done)]() mutable { std::move(done)(*status); }));
  }

 private:
  EventLoop& loop_;
  absl::AnyInvocable<void()> look_again_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace weft
