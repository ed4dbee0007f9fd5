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
#include "server/daemon/machine/device_turns.h"

namespace weft {
namespace {

using Time = FairShareScheduler::Time;

// Waking a thread can take as long as a slice. So, given cores to spare, the arbiter stays awake
// for a while after a turn has changed hands under contention, or has been recalled.
constexpr unsigned kCoresToSpin = 8;

Share ShareOf(const TenantPolicy& policy) {
  return {policy.weight, static_cast<int>(policy.priority)};
}

struct AdmittedWorker {
  Mapping pages;
  UniqueFd bell;
};

}  // namespace

class Arbiter {
 public:
  Arbiter(UniqueFd wake, size_t devices)
      : wake_(std::move(wake)),
        device_count_(devices),
        devices_(devices),
        thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

  ~Arbiter() {
    thread_.request_stop();
    Wake();
  }

  size_t device_count() const { return device_count_; }

  MemberId Add(Share share) {
    const absl::MutexLock lock(mutex_);
    MemberId id{};
    for (DeviceTurns& device : devices_) id = device.Add(share);
    return id;
  }

  void Remove(MemberId id) {
    const absl::MutexLock lock(mutex_);
    for (DeviceTurns& device : devices_) device.Remove(id);
    workers_.erase(id);
    Wake();
  }

  void SetShare(MemberId id, Share share) {
    const absl::MutexLock lock(mutex_);
    for (DeviceTurns& device : devices_) device.SetShare(id, share);
    Wake();
  }

  void Admit(MemberId id, Mapping pages, UniqueFd bell) {
    const absl::MutexLock lock(mutex_);
    const Time now = SteadyNow();
    RemoveWorker(id, now);
    auto* page = reinterpret_cast<TurnPage*>(pages.data());
    for (DeviceTurns& device : devices_) device.Admit(id, *page++, bell.get(), now);
    workers_[id] = std::make_shared<AdmittedWorker>(std::move(pages), std::move(bell));
    Wake();
  }

  // Returns what `ask` says of each device, given the time.
  template <typename Ask>
  auto OfEachDevice(const Ask& ask) {
    const absl::MutexLock lock(mutex_);
    const Time now = SteadyNow();
    std::vector<std::invoke_result_t<Ask, DeviceTurns&, Time>> answers;
    answers.reserve(devices_.size());
    for (DeviceTurns& device : devices_) answers.push_back(ask(device, now));
    return answers;
  }

  void Announce(MemberId id, PlaceSet devices) {
    const absl::MutexLock lock(mutex_);
    for (; !devices.empty(); devices.Remove(devices.First()))
      devices_[DeviceIndex(devices.First())].Announce(id, SteadyNow());
  }

 private:
  using Watched = std::vector<std::pair<MemberId, std::shared_ptr<AdmittedWorker>>>;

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
        for (size_t i = 0; i < watched.size(); ++i) {
          const auto worker = workers_.find(watched[i].first);
          if (worker == workers_.end() || worker->second != watched[i].second) continue;
          if ((bells[i].revents & ~POLLIN) != 0) RemoveWorker(watched[i].first, now);
        }
        watched.assign(workers_.begin(), workers_.end());
        wait = Arbitrate(now);
      }
      Sleep(watched, wait, bells);
    }
  }

  void Sleep(const Watched& watched, std::optional<Time> wait, std::vector<pollfd>& bells) const {
    bells.clear();
    for (const auto& [id, worker] : watched)
      bells.push_back({worker->bell.get(), POLLIN | POLLRDHUP});
    bells.push_back({wake_.get(), POLLIN});
    const timespec timeout = absl::ToTimespec(absl::FromChrono(wait.value_or(Time(0))));
    if (ppoll(bells.data(), bells.size(), wait ? &timeout : nullptr, nullptr) <= 0) return;
    for (size_t i = 0; i < watched.size(); ++i) {
      if (bells[i].revents != 0) SilenceBell(bells[i].fd);
    }
    if (eventfd_t count = 0; bells.back().revents != 0) eventfd_read(wake_.get(), &count);
  }

  // Returns how long it may sleep.
  std::optional<Time> Arbitrate(Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::optional<Time> wait;
    for (DeviceTurns& device : devices_) {
      std::optional<Time> next = device.Arbitrate(now);
      if (spins_ && now < device.alert_until()) next = now;
      if (next) wait = std::min(wait.value_or(Time::max()), *next - now);
    }
    return wait;
  }

  void RemoveWorker(MemberId id, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (DeviceTurns& device : devices_) device.RemoveWorker(id, now);
    workers_.erase(id);
  }

  const UniqueFd wake_;
  const size_t device_count_;
  const bool spins_ = std::thread::hardware_concurrency() >= kCoresToSpin;

  absl::Mutex mutex_;
  std::vector<DeviceTurns> devices_ ABSL_GUARDED_BY(mutex_);
  std::map<MemberId, std::shared_ptr<AdmittedWorker>> workers_ ABSL_GUARDED_BY(mutex_);

  std::jthread thread_;
};

SchedulerClient::SchedulerClient(std::shared_ptr<Arbiter> arbiter, const TenantPolicy& policy)
    : arbiter_(std::move(arbiter)), member_(arbiter_->Add(ShareOf(policy))) {}

SchedulerClient::~SchedulerClient() { arbiter_->Remove(member_); }

void SchedulerClient::SetPolicy(const TenantPolicy& policy) {
  arbiter_->SetShare(member_, ShareOf(policy));
}

absl::StatusOr<SchedulerClient::Descriptors> SchedulerClient::Admit() {
  const auto devices = static_cast<uint32_t>(arbiter_->device_count());
  WEFT_ASSIGN_OR_RETURN(UniqueFd page, MakeSealedMemfd("weft-turn", devices * sizeof(TurnPage)));
  WEFT_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Map(page.get(), devices * sizeof(TurnPage)));
  int bell[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, bell) != 0) {
    return absl::ErrnoToStatus(errno, "can't make a socket for a worker's turns");
  }
  arbiter_->Admit(member_, std::move(mapping), UniqueFd(bell[0]));
  return Descriptors{std::move(page), UniqueFd(bell[1]), devices};
}

std::vector<double> SchedulerClient::DeviceSeconds() const {
  return arbiter_->OfEachDevice([this](DeviceTurns& device, Time now) {
    return std::chrono::duration<double>(device.Used(member_, now)).count();
  });
}

bool SchedulerClient::waits_for_turn() const {
  return std::ranges::contains(
      arbiter_->OfEachDevice([this](DeviceTurns& device, Time) { return device.Waits(member_); }),
      true);
}

std::vector<int> SchedulerClient::Rivals() const {
  return arbiter_->OfEachDevice(
      [this](DeviceTurns& device, Time now) { return device.RivalsOf(member_, now); });
}

void SchedulerClient::Announce(PlaceSet devices) { arbiter_->Announce(member_, devices); }

absl::StatusOr<std::shared_ptr<Arbiter>> StartArbiter(size_t devices) {
  UniqueFd wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake.valid()) return absl::ErrnoToStatus(errno, "can't make an eventfd");
  return std::make_shared<Arbiter>(std::move(wake), devices);
}

}  // namespace weft
