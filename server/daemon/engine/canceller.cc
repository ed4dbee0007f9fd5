#include "server/daemon/engine/canceller.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/daemon/engine/wait_reasons.h"
#include "server/protocol/turn_page.h"

namespace weft {
namespace {

constexpr absl::Duration kBetweenLooksAtCancelled = absl::Seconds(1);
// A client may be about to give the signal that sets a ring of jobs going.
constexpr absl::Duration kDeadlockGrace = absl::Seconds(1);
constexpr absl::Duration kRunTimeTick = absl::Milliseconds(50);

absl::Status PassedDeadline(const Job& job, absl::Duration limit) {
  return absl::DeadlineExceededError(absl::StrCat(
      "job ", Number(job.id), " passed its deadline of ", absl::FormatDuration(limit),
      job.awaiting ? absl::StrCat(" while waiting for event \"", job.awaiting->second, "\"") : ""));
}

}  // namespace

void Canceller::Watch(Job& job) {
  if (const std::optional<absl::Duration> limit = job.request.deadline)
    job.timer = deferred_work_.loop().After(
        *limit, [this, &job, limit = *limit] { Cancel(job.id, PassedDeadline(job, limit)); });
  if (!job.signals.empty() && !waits_.empty()) LookForDeadlockSoon();
  WatchRunTimes();
}

void Canceller::Forget(Job& job) {
  job.timer = nullptr;
  StopAwaiting(job);
}

void Canceller::Cancel(JobId id, absl::Status why) {
  const auto entry = jobs_.find(id);
  if (entry == jobs_.end() || !entry->second->cancellation.ok() ||
      entry->second->state == Job::State::kEnding)
    return;
  const std::shared_ptr<Job> job = entry->second;
  job->cancellation = std::move(why);
  StopAwaiting(*job);
  if (const std::optional<Ticket> ticket = job->ticket) {
    worker_.Send(to_worker::Cancel{*ticket});
    Enforce(*job);
  } else {
    queue_.Erase(job->sequence);
    on_dequeued_(job);
    deferred_work_.Rescan();
  }
}

// Only the worker knows whether a job that it has been given has started.
void Canceller::Withdraw(JobId id, absl::Status why) {
  const auto entry = jobs_.find(id);
  if (entry == jobs_.end()) return;
  Job& job = *entry->second;
  const std::optional<Ticket> ticket = job.ticket;
  if (!ticket) return job.has_run() ? void() : Cancel(id, std::move(why));
  job.withdrawal = std::move(why);
  worker_.Send(to_worker::Cancel{.ticket = *ticket, .unless_started = true});
}

// A kernel can be stopped only by ending its process. That is not done for a job that is still
// waiting behind another.
void Canceller::Enforce(Job& job) {
  if (job.ticket && in_flight_.IsUnderWay(*job.ticket)) {
    // Loading ends by itself, so the worker is given time for it if other jobs would be lost too.
    job.timer = worker_.KillSoon(
        absl::AbortedError(absl::StrCat("it was ended to stop job ", Number(job.id))),
        jobs_.size() == 1 ? job.ticket : std::nullopt);
  } else {
    job.timer =
        deferred_work_.loop().After(kBetweenLooksAtCancelled, [this, &job] { Enforce(job); });
  }
}

// Time spent waiting for data, events and turns doesn't count.
void Canceller::WatchRunTimes() {
  if (!policy_.quotas.run_time || run_timer_ || jobs_.empty()) return;
  run_timer_ = deferred_work_.loop().After(kRunTimeTick, [this] {
    run_timer_ = nullptr;
    const absl::Duration limit = policy_.quotas.run_time.value_or(absl::InfiniteDuration());
    for (const std::shared_ptr<Job>& job : in_flight_.StartedJobs()) {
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

void Canceller::LookForDeadlockSoon() {
  if (deadlock_timer_) return;
  deadlock_timer_ = deferred_work_.loop().After(kDeadlockGrace, [this] {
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

void Canceller::StopAwaiting(Job& job) {
  if (const auto awaiting = std::exchange(job.awaiting, std::nullopt))
    waits_.Abandon(awaiting->first);
}

}  // namespace weft
