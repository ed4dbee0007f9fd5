#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "core/schedule/events.h"
#include "server/daemon/engine/deferred_work.h"

namespace weft {

// A tenant's events, and the callbacks of the jobs and clients that await them.
class EventWaits {
 public:
  explicit EventWaits(DeferredWork& deferred_work) : deferred_work_(deferred_work) {}

  void Signal(const std::string& event);
  WaitId Await(const std::string& event, EventLoop::Work done);
  // Ends a wait. If it was about to get a signal, the next wait gets that.
  void Abandon(WaitId wait);
  bool empty() const { return waits_.empty(); }
  const Events& events() const { return events_; }

 private:
  struct Wait {
    std::string event;
    EventLoop::Work done;
    bool granted = false;
  };

  void Grant(WaitId wait);

  DeferredWork& deferred_work_;
  Events events_;
  absl::flat_hash_map<WaitId, Wait> waits_;
  uint64_t count_ = 0;
};

}  // namespace weft
