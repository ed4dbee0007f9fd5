#include "server/worker/executor/turn.h"

#include <utility>

#include "core/graph/error.h"

namespace weft {

using enum TurnPage::State;

absl::Status Turn::SetPage(int fd) {
  WEFT_ASSIGN_OR_RETURN(mapping_, Mapping::Map(fd, sizeof(TurnPage)));
  page_ = reinterpret_cast<TurnPage*>(mapping_.data());
  return absl::OkStatus();
}

void Turn::AnswerBell() {
  if (!SilenceBell(bell_.get())) bell_ = {};
}

bool Turn::Take() {
  if (page_ == nullptr) return true;
  TurnPage::State state = page_->state;
  if (state == kOpen) page_->state.compare_exchange_strong(state, kHeld);
  if (state == kNone) {
    if (page_->wanted.exchange(1) == 0) RingBell(bell_.get());
    return false;
  }
  // Each turn admits some work even if already recalled, so that a slow worker can't starve.
  if (std::exchange(used_, true)) return state != kRecalled;
  page_->busy_since = SteadyNow().count();
  return true;
}

bool Turn::Rest(bool has_more) {
  if (page_ == nullptr) return false;
  TurnPage::State state = page_->state;
  if (state == kNone && !has_more && page_->wanted.exchange(0) != 0) RingBell(bell_.get());
  if (state == kNone || state == kOpen || (has_more && !(state == kRecalled && used_))) {
    return false;
  }
  StopClock();
  page_->wanted = has_more;
  while (!page_->state.compare_exchange_strong(state, state == kHeld ? kOpen : kNone)) {
  }
  if (state == kHeld) return false;
  RingBell(bell_.get());
  return true;
}

void Turn::StopClock() {
  const int64_t now = SteadyNow().count();
  if (std::exchange(used_, false)) page_->busy_before += now - page_->busy_since.exchange(0);
  page_->idle_since = now;
}

}  // namespace weft
