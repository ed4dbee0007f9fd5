#include "server/daemon/engine/event_waits.h"

#include <optional>
#include <utility>

namespace weft {

void EventWaits::Signal(const std::string& event) {
  if (const std::optional<WaitId> wait = events_.Signal(event)) Grant(*wait);
}

WaitId EventWaits::Await(const std::string& event, EventLoop::Work done) {
  const WaitId wait{++count_};
  waits_.emplace(wait, Wait{event, std::move(done)});
  if (events_.Await(event, wait)) Grant(wait);
  return wait;
}

void EventWaits::Abandon(WaitId wait) {
  const auto entry = waits_.extract(wait);
  if (!entry) return;
  entry.mapped().granted ? Signal(entry.mapped().event)
                         : events_.Abandon(entry.mapped().event, entry.key());
}

void EventWaits::Grant(WaitId wait) {
  waits_.at(wait).granted = true;
  deferred_work_.Later([this, wait] {
    if (auto entry = waits_.extract(wait)) std::move(entry.mapped().done)();
  });
}

}  // namespace weft
