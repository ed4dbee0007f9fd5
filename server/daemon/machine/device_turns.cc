#include "server/daemon/machine/device_turns.h"

#include <algorithm>

namespace weft {
namespace {

using Time = FairShareScheduler::Time;
using Standing = FairShareScheduler::Standing;
using State = TurnPage::State;

constexpr std::chrono::milliseconds kAlertForNewcomers{25};
constexpr std::chrono::milliseconds kAlertForRecall{3};
// A tenant that awaits each job is often idle, but it announces its devices again within this time.
constexpr std::chrono::milliseconds kAnnouncementLife{250};

bool HasTurn(Standing standing) {
  return standing != Standing::kIdle && standing != Standing::kWaiting;
}

}  // namespace

Time DeviceTurns::WorkerTurn::Used(Time now, Time charged) const {
  const Time life = now - admitted;
  const Time before = std::clamp(Time(page->busy_before), Time(0), life);
  const Time since(page->busy_since);
  const Time running = since == Time(0) ? Time(0) : now - std::clamp(since, admitted, now);
  return std::max(std::min(before + running, life), charged - charged_before);
}

MemberId DeviceTurns::Add(Share share) {
  const MemberId id = scheduler_.Add(share);
  accounts_[id];
  return id;
}

void DeviceTurns::Remove(MemberId id) {
  accounts_.erase(id);
  scheduler_.Remove(id);
}

void DeviceTurns::Admit(MemberId id, TurnPage& page, int bell, Time now) {
  accounts_.at(id).worker = {&page, bell, now, scheduler_.Charged(id)};
}

void DeviceTurns::RemoveWorker(MemberId id, Time now) {
  Account& account = accounts_.at(id);
  if (!account.worker) return;
  scheduler_.AdvanceTo(now);
  account.used_by_earlier_workers = Used(id, now);
  const TurnPage& page = *account.worker->page;
  if (scheduler_.StandingOf(id) != Standing::kIdle) {
    scheduler_.Leave(id,
                     page.state == State::kOpen ? std::max(Time(page.idle_since), Time(0)) : now);
  }
  account.worker.reset();
}

Time DeviceTurns::Used(MemberId id, Time now) {
  Account& account = accounts_.at(id);
  if (!account.worker) return account.used;
  const Time used = account.worker->Used(now, scheduler_.Charged(id));
  return account.used = std::max(account.used, account.used_by_earlier_workers + used);
}

bool DeviceTurns::Waits(MemberId id) const {
  return scheduler_.StandingOf(id) == Standing::kWaiting;
}

void DeviceTurns::Announce(MemberId id, Time now) {
  accounts_.at(id).expected_until = now + kAnnouncementLife;
}

int DeviceTurns::RivalsOf(MemberId id, Time now) const {
  return static_cast<int>(std::ranges::count_if(accounts_, [&](const auto& entry) {
    const auto& [other, account] = entry;
    const bool has_work = account.worker && scheduler_.StandingOf(other) != Standing::kIdle &&
                          account.worker->page->state != State::kOpen;
    return other != id && (has_work || now < account.expected_until);
  }));
}

std::optional<Time> DeviceTurns::Arbitrate(Time now) {
  scheduler_.AdvanceTo(now);
  ForEachWorker([&](MemberId id, WorkerTurn& worker) { Hear(id, worker, now); });
  ForEachWorker([&](MemberId id, WorkerTurn& worker) { TakeBackIfUnused(id, worker); });
  const std::optional<Time> next = scheduler_.Decide();
  ForEachWorker([&](MemberId id, WorkerTurn& worker) { Tell(id, worker, now); });
  return next;
}

void DeviceTurns::ForEachWorker(absl::FunctionRef<void(MemberId, WorkerTurn&)> visit) {
  for (auto& [id, account] : accounts_) {
    if (account.worker) visit(id, *account.worker);
  }
}

void DeviceTurns::Hear(MemberId id, WorkerTurn& worker, Time now) {
  const Standing standing = scheduler_.StandingOf(id);
  if (HasTurn(standing) && worker.page->state != State::kNone) return;
  worker.told = State::kNone;
  if (worker.page->wanted != 0) {
    scheduler_.Ask(id);
  } else if (standing != Standing::kIdle) {
    scheduler_.Leave(id, now);
  }
}

void DeviceTurns::TakeBackIfUnused(MemberId id, WorkerTurn& worker) {
  State open = State::kOpen;
  if (!HasTurn(scheduler_.StandingOf(id)) || !scheduler_.IsContested(id) ||
      !worker.page->state.compare_exchange_strong(open, State::kNone)) {
    return;
  }
  worker.told = State::kNone;
  scheduler_.Leave(id, std::max(Time(worker.page->idle_since), worker.admitted));
}

void DeviceTurns::Tell(MemberId id, WorkerTurn& worker, Time now) {
  const Standing standing = scheduler_.StandingOf(id);
  if (!HasTurn(standing)) return;
  TurnPage& page = *worker.page;
  const Time slice = scheduler_.SliceFor(id);
  if (page.slice != slice.count()) page.slice = slice.count();
  State state = scheduler_.IsContested(id) ? State::kContested : State::kHeld;
  if (standing != Standing::kHolding) state = State::kRecalled;
  if (state == worker.told) return;
  // The exchange fails if the worker has just given the turn back, in which case it has rung, or
  // has just left it open, in which case the next tick takes it back.
  State told = worker.told;
  if (worker.told == State::kNone) {
    page.state = state;
  } else if (!page.state.compare_exchange_strong(told, state)) {
    return;
  }
  worker.told = state;
  RingBell(worker.bell);
  if (state == State::kRecalled) alert_until_ = std::max(alert_until_, now + kAlertForRecall);
  if (slice == FairShareTimes().fine_slice) alert_until_ = now + kAlertForNewcomers;
}

}  // namespace weft
