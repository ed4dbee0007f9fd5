#include "server/worker/executor/turns.h"

#include <algorithm>
#include <utility>

#include "core/graph/error.h"

namespace weft {

using enum TurnPage::State;

absl::Status Turns::SetPages(int fd, uint32_t devices) {
  WEFT_ASSIGN_OR_RETURN(mapping_, Mapping::Map(fd, devices * sizeof(TurnPage)));
  auto* const pages = reinterpret_cast<TurnPage*>(mapping_.data());
  for (uint32_t index = 0; index < devices; ++index)
    turns_.push_back({Device(static_cast<int>(index)), pages + index});
  return absl::OkStatus();
}

void Turns::AnswerBell() {
  if (!SilenceBell(bell_.get())) bell_ = {};
}

bool Turns::Hold(Turn& turn) {
  TurnPage::State state = turn.page->state;
  if (state == kOpen) turn.page->state.compare_exchange_strong(state, kHeld);
  if (state == kNone) {
    if (turn.page->wanted.exchange(1) == 0) RingBell(bell_.get());
    return false;
  }
  // Each turn admits some work even if already recalled, so that a slow worker can't starve.
  return !turn.used || state != kRecalled;
}

bool Turns::Take(PlaceSet devices) {
  for (Turn& turn : turns_) {
    if (devices.Has(turn.device) && !Hold(turn)) return false;
  }
  for (Turn& turn : turns_) {
    if (devices.Has(turn.device) && !std::exchange(turn.used, true))
      turn.page->busy_since = SteadyNow().count();
  }
  return true;
}

PlaceSet Turns::KeptFor(PlaceSet devices) const {
  PlaceSet kept;
  for (const Turn& turn : turns_) {
    if (!devices.Has(turn.device)) continue;
    kept.Add(turn.device);
    if (turn.page->state == kNone) break;
  }
  return kept;
}

PlaceSet Turns::Rest(PlaceSet busy, PlaceSet wanted) {
  PlaceSet given_back;
  for (Turn& turn : turns_) {
    if (!busy.Has(turn.device) && Rest(turn, wanted.Has(turn.device))) given_back.Add(turn.device);
  }
  return given_back;
}

bool Turns::Rest(Turn& turn, bool has_more) {
  TurnPage& page = *turn.page;
  TurnPage::State state = page.state;
  if (state == kNone && !has_more && page.wanted != 0 && page.wanted.exchange(0) != 0)
    RingBell(bell_.get());
  if (state == kNone || state == kOpen || (has_more && !(state == kRecalled && turn.used))) {
    return false;
  }
  const int64_t now = SteadyNow().count();
  if (std::exchange(turn.used, false)) page.busy_before += now - page.busy_since.exchange(0);
  page.idle_since = now;
  page.wanted = has_more;
  while (!page.state.compare_exchange_strong(state, state == kHeld ? kOpen : kNone)) {
  }
  if (state == kHeld) return false;
  RingBell(bell_.get());
  return true;
}

bool Turns::IsAnyRecalled(PlaceSet devices) const {
  return std::ranges::any_of(turns_, [&](const Turn& turn) {
    return devices.Has(turn.device) && turn.page->state == kRecalled;
  });
}

std::chrono::nanoseconds Turns::SliceOn(PlaceSet devices) const {
  int64_t shortest = 0;
  for (const Turn& turn : turns_) {
    const int64_t slice = devices.Has(turn.device) ? turn.page->slice.load() : 0;
    if (slice != 0 && (shortest == 0 || slice < shortest)) shortest = slice;
  }
  return std::chrono::nanoseconds(shortest);
}

}  // namespace weft
