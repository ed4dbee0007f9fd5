#include "server/daemon/tenant/tenant.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/log.h"

namespace weft::api {
namespace {

// An id that a client still holds must not mean something else after a restart. The daemon reserves
// this many ids on disk at a time, so that issuing one needs no write. A shutdown releases the
// unused ones.
constexpr uint64_t kReservedIds = 1'000'000'000;
constexpr absl::Duration kIdCheckInterval = absl::Minutes(1);
constexpr absl::Duration kStopPoll = absl::Milliseconds(20);
constexpr absl::Duration kClosePoll = absl::Milliseconds(5);

}  // namespace

Tenant::State::State(Tenant& tenant, const TenantOptions& options, std::unique_ptr<Disk> store,
                     uint64_t first_id)
    : engine(std::make_unique<Engine>(
          tenant.loop_, tenant.machine_,
          EngineOptions{.policy = options.policy,
                        .cache_directory = options.compiler.cache_directory,
                        .first_job_id = first_id,
                        .usage = options.shares.usage,
                        .compiler = &tenant.compiler_})),
      quota_checks(options.policy, options.shares, tenant.compiler_,
                   {.count_handles =
                        [this] {
                          return sessions.size() + data.size() + graphs.size() +
                                 graphs.module_count();
                        },
                    .count_signal_bytes = [this] { return engine->SignalBytes(); },
                    .empty_caches =
                        [this] {
                          graphs.ForgetPrograms();
                          engine->ForgetIdlePlans();
                          jobs.DropWatchedEmits();
                        },
                    .drop_results = [this](uint64_t bytes) { jobs.DropResults(bytes); }}),
      disk(std::move(store)),
      commits(disk ? std::make_unique<CommitQueue>(*disk) : nullptr),
      sessions(first_id),
      data(*engine, quota_checks, sessions, tenant.machine_.devices().size(), first_id),
      saved(disk ? std::make_unique<SavedData>(tenant.loop_, *engine, *disk, *commits, quota_checks,
                                               data)
                 : nullptr),
      graphs(tenant.loop_, *engine, tenant.compiler_, quota_checks, disk.get(), sessions, data,
             tenant.machine_.devices().size(), first_id),
      time_sheet(tenant.loop_, *engine, quota_checks.policy(), *options.usage_log,
                 {.find_job = [this](JobId id) { return jobs.FindUnfinished(id); },
                  .has_jobs = [this] { return jobs.unfinished() > 0; },
                  .cancel_all = [this](const absl::Status& why) { jobs.CancelAll(why); }}),
      jobs(*engine, quota_checks, time_sheet, data, disk.get(), commits.get(), saved.get(),
           *options.drained) {}

Tenant::Tenant(Machine& machine, TenantOptions options)
    : machine_(machine),
      name_(options.policy.name),
      compiler_(options.compiler),
      stats_{options.policy} {
  loop_.Post([this, options = std::move(options)] { Start(options); });
}

Tenant::~Tenant() { Stop(); }

void Tenant::Stop() {
  if (std::exchange(stopped_, true)) return;
  stopping_ = true;
  compiler_.Stop();
  loop_.Call([&] {
    state_->time_sheet.Settle();
    attachments_.clear();
    state_.reset();
  });
  loop_.Stop();
}

void Tenant::Start(const TenantOptions& options) {
  std::unique_ptr<Disk> disk;
  store::TenantStore::Contents contents;
  if (!options.directory.empty()) {
    disk = std::make_unique<Disk>(loop_, options.directory);
    contents = disk->Recover().value_or(store::TenantStore::Contents());
  }
  state_ = std::make_unique<State>(*this, options, std::move(disk), contents.next_id);
  if (state_->disk == nullptr) return;
  const uint64_t reserved_until = contents.next_id + kReservedIds;
  const absl::Status status = state_->disk->DoNow(
      [&](store::TenantStore& store) { return store.SetNextId(reserved_until); });
  if (!status.ok()) {
    Log(LogLevel::kError, "state_unusable", {{"tenant", name_}, {"why", status.message()}});
  }
  saved()->Recover(contents);
  graphs().Restore(contents);
  recovered_ = jobs().Restore(contents, graphs(), [&] { return stopping_.load(); });
  recovered_ ? saved()->EndRecovery() : engine().Halt();
  WatchIds(status.ok() ? reserved_until : 0);
}

uint64_t Tenant::NextId() {
  return 1 +
         std::max({sessions().last_id(), data().last_id(), graphs().last_id(), jobs().last_id()});
}

void Tenant::WatchIds(uint64_t reserved_until) {
  state_->id_timer = loop_.After(kIdCheckInterval, [this, reserved_until] {
    if (NextId() + kReservedIds / 2 < reserved_until) return WatchIds(reserved_until);
    const uint64_t until = NextId() + kReservedIds;
    state_->disk->Do(
        [until](store::TenantStore& store) { return store.SetNextId(until); },
        [this, until](const absl::Status& status) { WatchIds(status.ok() ? until : 0); });
  });
}

void Tenant::SetPolicy(TenantPolicy policy) {
  loop_.Post([this, policy = std::move(policy)] {
    engine().SetPolicy(policy);
    quota_checks().SetPolicy(policy);
  });
}

void Tenant::RecheckCalls() {
  loop_.Post([this] {
    for (OpenCall* call : std::vector<OpenCall*>(open_calls_.begin(), open_calls_.end())) {
      if (open_calls_.contains(call)) call->Recheck();
    }
  });
}

TenantStats Tenant::UpdateStats() {
  if (state_ == nullptr) return last_stats();
  state_->time_sheet.Settle();
  const TenantStats stats{.policy = quota_checks().policy(),
                          .engine = engine().Status(),
                          .handles = quota_checks().handles(),
                          .daemon_bytes = quota_checks().daemon_bytes(),
                          .disk_bytes = quota_checks().disk_bytes(),
                          .descriptors = quota_checks().usage().descriptors->used(),
                          .unfinished_jobs = jobs().unfinished(),
                          .recent_requests = quota_checks().recent_requests(),
                          .seconds_in_period = state_->time_sheet.seconds_in_period(),
                          .finished_jobs = jobs().finished_counts()};
  const absl::MutexLock lock(mutex_);
  return stats_ = stats;
}

TenantStats Tenant::last_stats() const {
  const absl::MutexLock lock(mutex_);
  return stats_;
}

void Tenant::EndSession(SessionId session) {
  sessions().Close(session);
  jobs().EndSession(session);
  graphs().EndSession(session);
  data().EndSession(session);
}

void Tenant::Drain() {
  loop_.Post([this] {
    jobs().RefuseNew();
    PollDrain(/*was_idle=*/jobs().unfinished() == 0);
  });
}

// The tenant must look idle twice in a row, since a job that an event has just woken takes a moment
// to show as running.
void Tenant::PollDrain(bool was_idle) {
  if (!data().HasOperations()) {
    if (jobs().ParkQueued()) data().RefuseOperations();
    jobs().ParkUnattended();
  }
  const bool idle = !jobs().AnyActive() && !(data().HasOperations() && !jobs().AnyWaiting()) &&
                    std::ranges::none_of(open_calls_, &OpenCall::HasUnsent);
  drained_ = idle && was_idle;
  state_->stop_timer = loop_.After(kStopPoll, [this, idle] { PollDrain(idle); });
}

void Tenant::Close(absl::Duration suspend_limit) {
  stopping_ = true;
  compiler_.Stop();
  loop_.Post([this, limit = absl::Now() + suspend_limit] {
    state_->stop_timer = nullptr;
    // A tenant that hasn't finished starting has changed nothing on disk.
    if (!recovered_) return static_cast<void>(closed_ = true);
    engine().Halt();
    jobs().ParkAll();
    PollClose(limit);
  });
}

void Tenant::PollClose(absl::Time limit) {
  if (absl::Now() > limit) jobs().InterruptStragglers();
  if (!jobs().AllAreSuspended() || !engine().IsQuiet() || !state_->commits->idle()) {
    state_->stop_timer = loop_.After(kClosePoll, [this, limit] { PollClose(limit); });
    return;
  }
  engine().StopClocks();
  jobs().StoreAll([this](bool kept_all) {
    kept_all_ = kept_all;
    state_->id_timer = nullptr;
    state_->disk->Do([id = NextId()](store::TenantStore& store) { return store.SetNextId(id); },
                     [this](const absl::Status&) { closed_ = true; });
  });
}

}  // namespace weft::api
