#include "server/daemon/machine/turns.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/mapping.h"
#include "core/graph/error.h"
#include "server/protocol/turn_page.h"

namespace weft {
namespace {

using Time = FairShareScheduler::Time;
using Standing = FairShareScheduler::Standing;
using State = TurnPage::State;

// Waking a thread can take as long as a slice. So, given cores to spare, the arbiter stays awake
// for a while after a turn has changed hands under contention, or has been recalled.
constexpr unsigned kCoresToSpin = 8;
constexpr std::chrono::milliseconds kSpinForNewcomers{25};
constexpr std::chrono::milliseconds kSpinForRecall{3};

Share ShareOf(const TenantPolicy& policy) {
  return {policy.weight, static_cast<int>(policy.priority)};
}

bool HasTurn(Standing standing) {
  return standing != Standing::kIdle && standing != Standing::kWaiting;
}

// A worker that has been admitted.
struct ClientState {
  TurnPage& page() const { return *reinterpret_cast<TurnPage*>(mapping.data()); }

  // Returns the device time that the worker reports, within the bounds that weftd knows.
  Time Used(Time now, Time charged) const {
    const Time life = now - admitted;
    const Time before = std::clamp(Time(page().busy_before), Time(0), life);
    const Time since(page().busy_since);
    const Time running = since == Time(0) ? Time(0) : now - std::clamp(since, admitted, now);
    return std::max(std::min(before + running, life), charged - charged_before);
  }

  Mapping mapping;
  UniqueFd bell;
  Time admitted{};
  Time charged_before{};
  State told = State::kNone;
};

}  // namespace

class Arbiter {
 public:
  explicit Arbiter(UniqueFd wake)
      : wake_(std::move(wake)), thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

  ~Arbiter() {
    thread_.request_stop();
    Wake();
  }

  MemberId Add(Share share) {
    const absl::MutexLock lock(mutex_);
    const MemberId id = scheduler_.Add(share);
    accounts_[id];
    return id;
  }

  void Remove(MemberId id) {
    const absl::MutexLock lock(mutex_);
    accounts_.erase(id);
    scheduler_.Remove(id);
    Wake();
  }

  void SetShare(MemberId id, Share share) {
    const absl::MutexLock lock(mutex_);
    scheduler_.SetShare(id, share);
    Wake();
  }

  void Admit(MemberId id, Mapping page, UniqueFd bell) {
    const absl::MutexLock lock(mutex_);
    const Time now = SteadyNow();
    scheduler_.AdvanceTo(now);
    RemoveWorker(id, now);
    accounts_.at(id).client = std::make_shared<ClientState>(std::move(page), std::move(bell), now,
                                                            scheduler_.Charged(id));
    Wake();
  }

  Time Used(MemberId id) {
    const absl::MutexLock lock(mutex_);
    return CountUse(id, SteadyNow());
  }

  bool Waits(MemberId id) {
    const absl::MutexLock lock(mutex_);
    return scheduler_.StandingOf(id) == Standing::kWaiting;
  }

 private:
  struct Account {
    std::shared_ptr<ClientState> client;
    Time used_by_earlier_workers{};
    Time used{};  // It never falls.
  };
  using Watched = std::vector<std::pair<MemberId, std::shared_ptr<ClientState>>>;

  void Wake() const { eventfd_write(wake_.get(), 1); }

  void Serve(const std::stop_token& stop) {
    prctl(PR_SET_TIMERSLACK, 1000);
    Watched watched;
    std::vector<pollfd> bells;
    while (!stop.stop_requested()) {
      std::optional<Time> wait;
      {
        const absl::MutexLock lock(mutex_);
        const Time now = SteadyNow();
        scheduler_.AdvanceTo(now);
        for (size_t i = 0; i < watched.size(); ++i) {
          const auto account = accounts_.find(watched[i].first);
          if (account == accounts_.end() || account->second.client != watched[i].second) continue;
          if ((bells[i].revents & ~POLLIN) != 0) RemoveWorker(account->first, now);
        }
        watched.clear();
        for (const auto& [id, account] : accounts_) {
          if (account.client != nullptr) watched.emplace_back(id, account.client);
        }
        wait = Arbitrate(watched, now);
      }
      Sleep(watched, wait, bells);
    }
  }

  void Sleep(const Watched& watched, std::optional<Time> wait, std::vector<pollfd>& bells) const {
    bells.clear();
    for (const auto& [id, client] : watched)
      bells.push_back({client->bell.get(), POLLIN | POLLRDHUP});
    bells.push_back({wake_.get(), POLLIN});
    const timespec timeout = absl::ToTimespec(absl::FromChrono(wait.value_or(Time(0))));
    if (ppoll(bells.data(), bells.size(), wait ? &timeout : nullptr, nullptr) <= 0) return;
    for (size_t i = 0; i < watched.size(); ++i) {
      if (bells[i].revents != 0) SilenceBell(bells[i].fd);
    }
    if (eventfd_t count = 0; bells.back().revents != 0) eventfd_read(wake_.get(), &count);
  }

  // Returns how long it may sleep.
  std::optional<Time> Arbitrate(const Watched& watched, Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (const auto& [id, client] : watched) Hear(id, *client, now);
    for (const auto& [id, client] : watched) TakeBackIfUnused(id, *client);
    const std::optional<Time> next = scheduler_.Decide();
    for (const auto& [id, client] : watched) Tell(id, *client, now);
    if (spins_ && now < spin_until_) return Time(0);
    return next ? std::optional(*next - now) : std::nullopt;
  }

  void Hear(MemberId id, ClientState& client, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Standing standing = scheduler_.StandingOf(id);
    if (HasTurn(standing) && client.page().state != State::kNone) return;
    client.told = State::kNone;
    if (client.page().wanted != 0) {
      scheduler_.Ask(id);
    } else if (standing != Standing::kIdle) {
      scheduler_.Leave(id, now);
    }
  }

  void TakeBackIfUnused(MemberId id, ClientState& client) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    State open = State::kOpen;
    if (!HasTurn(scheduler_.StandingOf(id)) || !scheduler_.IsContested(id) ||
        !client.page().state.compare_exchange_strong(open, State::kNone)) {
      return;
    }
    client.told = State::kNone;
    scheduler_.Leave(id, std::max(Time(client.page().idle_since), client.admitted));
  }

  void Tell(MemberId id, ClientState& client, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Standing standing = scheduler_.StandingOf(id);
    if (!HasTurn(standing)) return;
    TurnPage& page = client.page();
    const Time slice = scheduler_.SliceFor(id);
    if (page.slice != slice.count()) page.slice = slice.count();
    State state = scheduler_.IsContested(id) ? State::kContested : State::kHeld;
    if (standing != Standing::kHolding) state = State::kRecalled;
    if (state == client.told) return;
    // The exchange fails if the worker has just given the turn back, in which case it has rung, or
    // has just left it open, in which case the next tick takes it back.
    State told = client.told;
    if (client.told == State::kNone) {
      page.state = state;
    } else if (!page.state.compare_exchange_strong(told, state)) {
      return;
    }
    client.told = state;
    RingBell(client.bell.get());
    if (state == State::kRecalled) spin_until_ = std::max(spin_until_, now + kSpinForRecall);
    if (slice == FairShareTimes().fine_slice) spin_until_ = now + kSpinForNewcomers;
  }

  Time CountUse(MemberId id, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Account& account = accounts_.at(id);
    if (account.client == nullptr) return account.used;
    const Time used = account.client->Used(now, scheduler_.Charged(id));
    return account.used = std::max(account.used, account.used_by_earlier_workers + used);
  }

  void RemoveWorker(MemberId id, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Account& account = accounts_.at(id);
    if (account.client == nullptr) return;
    account.used_by_earlier_workers = CountUse(id, now);
    const bool was_idle = account.client->page().state == State::kOpen;
    if (scheduler_.StandingOf(id) != Standing::kIdle) {
      scheduler_.Leave(id,
                       was_idle ? std::max(Time(account.client->page().idle_since), Time(0)) : now);
    }
    account.client = nullptr;
  }

  const UniqueFd wake_;
  const bool spins_ = std::thread::hardware_concurrency() >= kCoresToSpin;

  absl::Mutex mutex_;  // It also guards each ClientState's own fields.
  FairShareScheduler scheduler_ ABSL_GUARDED_BY(mutex_);
  std::map<MemberId, Account> accounts_ ABSL_GUARDED_BY(mutex_);
  Time spin_until_ ABSL_GUARDED_BY(mutex_){};

  std::jthread thread_;
};

SchedulerClient::SchedulerClient(std::shared_ptr<Arbiter> arbiter, const TenantPolicy& policy)
    : arbiter_(std::move(arbiter)), member_(arbiter_->Add(ShareOf(policy))) {}

SchedulerClient::~SchedulerClient() { arbiter_->Remove(member_); }

void SchedulerClient::SetPolicy(const TenantPolicy& policy) {
  arbiter_->SetShare(member_, ShareOf(policy));
}

absl::StatusOr<SchedulerClient::Descriptors> SchedulerClient::Admit() {
  WEFT_ASSIGN_OR_RETURN(UniqueFd page, MakeSealedMemfd("weft-turn", sizeof(TurnPage)));
  WEFT_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Map(page.get(), sizeof(TurnPage)));
  int bell[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, bell) != 0) {
    return absl::ErrnoToStatus(errno, "can't make a socket for a worker's turns");
  }
  arbiter_->Admit(member_, std::move(mapping), UniqueFd(bell[0]));
  return Descriptors{std::move(page), UniqueFd(bell[1])};
}

double SchedulerClient::device_seconds() const {
  return std::chrono::duration<double>(arbiter_->Used(member_)).count();
}

bool SchedulerClient::waits_for_turn() const { return arbiter_->Waits(member_); }

absl::StatusOr<std::shared_ptr<Arbiter>> StartArbiter() {
  UniqueFd wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake.valid()) return absl::ErrnoToStatus(errno, "can't make an eventfd");
  return std::make_shared<Arbiter>(std::move(wake));
}

}  // namespace weft
