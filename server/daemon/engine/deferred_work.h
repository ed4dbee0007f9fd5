#pragma once

#include <memory>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "server/daemon/engine/event_loop.h"

namespace weft {

// Calls `work` when it is destroyed.
struct AtEnd {
  ~AtEnd() { std::move(work)(); }

  EventLoop::Work work;
};

// Runs an engine's work later, on its loop. Work that is pending when the engine is destroyed is
// dropped.
class DeferredWork {
 public:
  DeferredWork(EventLoop& loop, absl::AnyInvocable<void()> rescan)
      : loop_(loop), rescan_(std::move(rescan)) {}

  EventLoop& loop() const { return loop_; }
  // Has the queue scanned again, since something that it may be waiting for has happened.
  void Rescan() { rescan_(); }

  EventLoop::Work IfAlive(EventLoop::Work work) const {
    return [alive = std::weak_ptr(alive_), work = std::move(work)]() mutable {
      if (!alive.expired()) std::move(work)();
    };
  }

  // Callers' callbacks run only through this and Reply, so they never find the engine in the middle
  // of a change. Any thread may call it.
  void Later(EventLoop::Work work) const { loop_.Post(IfAlive(std::move(work))); }

  template <typename T, typename Value>
  void Reply(absl::AnyInvocable<void(T) &&> done, Value&& value) const {
    loop_.Post([alive = std::weak_ptr(alive_), done = std::move(done),
                value = std::forward<Value>(value)]() mutable {
      if (!alive.expired()) std::move(done)(std::move(value));
    });
  }

  // Runs `slow` on another thread and destroys it, and then gives its result to `done` on the
  // loop's. `slow` may outlive the engine, so it must own what it uses.
  template <typename Slow>
  void InBackground(Slow slow, absl::AnyInvocable<void(std::invoke_result_t<Slow>) &&> done) const {
    auto result = std::make_shared<std::invoke_result_t<Slow>>();
    loop_.InBackground(
        [result, slow = std::move(slow)]() mutable { *result = std::move(slow)(); },
        IfAlive([result, done = std::move(done)]() mutable { std::move(done)(*result); }));
  }

 private:
  EventLoop& loop_;
  absl::AnyInvocable<void()> rescan_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace weft
