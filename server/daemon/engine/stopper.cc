#include "server/daemon/engine/stopper.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/daemon/engine/waits.h"
#include "server/daemon/machine/turns.h"
#include "server/protocol/turn_page.h"

namespace weft {
namespace {

constexpr absl::Duration kBetweenLooksAtCancelled = absl::Seconds(1);
// A client may be about to give the signal that sets a ring of jobs going.
constexpr absl::Duration kDeadlockGrace = absl::Seconds(1);
constexpr absl::Duration kRunTimeTick = absl::Milliseconds(50);

}  // namespace

Stopper::Stopper(const EngineParts& parts, const TenantPolicy& policy,
                 const SchedulerClient& scheduler_client, const UnfinishedJobs& jobs,
                 JobQueue& queue, EventWaits& waits,
                 absl::AnyInvocable<void(std::shared_ptr<Job>)> on_dequeued)
    : EngineParts(parts),
      policy_(policy),
      scheduler_client_(scheduler_client),
      jobs_(jobs),
      queue_(queue),
      waits_(waits),
      on_dequeued_(std::move(on_dequeued)) {}

void Stopper::Watch(Job& job) {
  if (const std::optional<absl::Duration> limit = job.request.deadline)
    job.timer =
        deferred_work.loop().After(*limit, [this, &job, limit = *limit] { Expire(job, limit); });
  if (!job.signals.empty() && !waits_.empty()) LookForDeadlockSoon();
  WatchRunTimes();
}

void Stopper::Forget(Job& job) {
  job.timer = nullptr;
  StopAwaiting(job);
}

void Stopper::Cancel(JobId id, absl::Status why) {
  const auto entry = jobs_.find(id);
  if (entry == jobs_.end() || !entry->second->cancellation.ok() || entry->second->result) return;
  const std::shared_ptr<Job> job = entry->second;
  job->cancellation = std::move(why);
  StopAwaiting(*job);
  if (const std::optional<Ticket> ticket = job->ticket) {
    worker.Send(to_worker::Cancel{*ticket});
    Enforce(*job);
  } else {
    queue_.Erase(job->sequence);
    on_dequeued_(job);
    deferred_work.LookAgain();
  }
}

// Only the worker knows whether a job that it has been given has started.
void Stopper::Withdraw(JobId id, absl::Status why) {
  const auto entry = jobs_.find(id);
  if (entry == jobs_.end()) return;
  Job& job = *entry->second;
  const std::optional<Ticket> ticket = job.ticket;
  if (!ticket) return job.has_run() ? void() : Cancel(id, std::move(why));
  job.withdrawal = std::move(why);
  worker.Send(to_worker::Cancel{.ticket = *ticket, .unless_started = true});
}

void Stopper::Expire(const Job& job, absl::Duration limit) {
  Cancel(job.id,
         absl::DeadlineExceededError(absl::StrCat(
             "job ", Number(job.id), " passed its deadline of ", absl::FormatDuration(limit),
             job.awaiting ? absl::StrCat(" while waiting for event \"", job.awaiting->second, "\"")
                          : "")));
}

// A kernel can't be stopped except by ending its process, but a job that is behind another is not
// yet to blame.
void Stopper::Enforce(Job& job) {
  if (job.ticket && in_flight.IsUnderWay(*job.ticket)) {
    // Loading ends by itself, so other jobs aren't lost to cut it short.
    job.timer = worker.KillSoon(
        absl::AbortedError(absl::StrCat("it was ended to stop job ", Number(job.id))),
        jobs_.size() == 1 ? job.ticket : std::nullopt);
  } else {
    job.timer =
        deferred_work.loop().After(kBetweenLooksAtCancelled, [this, &job] { Enforce(job); });
  }
}

// Waits for data, events and turns don't count.
void Stopper::WatchRunTimes() {
  if (!policy_.quotas.run_time || run_timer_ || jobs_.empty()) return;
  run_timer_ = deferred_work.loop().After(kRunTimeTick, [this] {
    run_timer_ = nullptr;
    const absl::Duration limit = policy_.quotas.run_time.value_or(absl::InfiniteDuration());
    for (const std::shared_ptr<Job>& job : in_flight.StartedJobs()) {
      if (job->awaiting || scheduler_client_.waits_for_turn()) continue;
      if ((job->run_time += kRunTimeTick) <= limit + kRunTimeTick) continue;
      Cancel(job->id, QuotaExceeded({"run_time", absl::ToDoubleSeconds(limit),
                                     absl::ToDoubleSeconds(job->run_time)},
                                    absl::StrCat("job ", Number(job->id), " ran for too long"),
                                    "split its work into several jobs, or ask an admin"));
    }
    WatchRunTimes();
  });
}

void Stopper::LookForDeadlockSoon() {
  if (deadlock_timer_) return;
  deadlock_timer_ = deferred_work.loop().After(kDeadlockGrace, [this] {
    deadlock_timer_ = nullptr;
    const Deadlock deadlock = FindDeadlock(jobs_, queue_);
    // The timer may have been set for an earlier wait.
    const auto is_recent = [&, now = SteadyNow()](JobId id) {
      return absl::FromChrono(now - jobs_.at(id)->awaits_since) < kDeadlockGrace;
    };
    if (std::ranges::any_of(deadlock.jobs, is_recent)) return LookForDeadlockSoon();
    for (const JobId id : deadlock.jobs) Cancel(id, deadlock.error);
  });
}

void Stopper::StopAwaiting(Job& job) {
  if (const auto awaiting = std::exchange(job.awaiting, std::nullopt))
    waits_.Abandon(awaiting->first);
}

}  // namespace weft
