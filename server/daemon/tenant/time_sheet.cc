#include "server/daemon/tenant/time_sheet.h"

#include <algorithm>

#include "absl/time/clock.h"

namespace weft::api {
namespace {

constexpr absl::Duration kTick = absl::Seconds(1);
// These two keep a tenant from filling the log.
constexpr absl::Duration kLeastForOwnRow = absl::Seconds(1);
constexpr size_t kMostNamesInAnHour = 1000;

}  // namespace

TimeSheet::TimeSheet(EventLoop& loop, Engine& engine, const TenantPolicy& policy,
                     store::UsageLog& log, Hooks hooks)
    : loop_(loop),
      engine_(engine),
      policy_(policy),
      log_(log),
      hooks_(std::move(hooks)),
      settled_seconds_(engine.DeviceSeconds()),
      last_finishes_(settled_seconds_.size(), absl::InfinitePast()) {}

void TimeSheet::Watch() {
  if (timer_) return;
  timer_ = loop_.After(kTick, [this] {
    timer_ = nullptr;
    Settle();
    if (const absl::Status allowed = CheckQuota(); !allowed.ok()) hooks_.cancel_all(allowed);
    if (hooks_.has_jobs()) Watch();
  });
}

void TimeSheet::NoteFinished(const JobEntry& job) {
  const JobStats& stats = job.outcome.stats;
  if (stats.devices.empty()) return;
  const absl::Time now = job.outcome.finished;
  const auto seen = running_.extract(job.id);
  const bool has_own_row = job.kept || (seen && now - seen.mapped().since >= kLeastForOwnRow);
  Shares& shares = rows_[{has_own_row ? job.id : JobId{}, job.outcome.name}];
  shares.resize(settled_seconds_.size());
  ++shares[DeviceIndex(stats.devices.First())].jobs;
  stats.devices.ForEach([&](Place place) {
    const int device = DeviceIndex(place);
    // A job that wasn't seen running may have been queued behind the last one.
    const absl::Time ahead = std::exchange(last_finishes_[device], now);
    const absl::Time since = seen ? settled_at_ : std::max({settled_at_, stats.sent_at, ahead});
    shares[device].running += absl::ToDoubleSeconds(now - since);
    if (seen) shares[device].given += seen.mapped().shares[device].given;
  });
}

void TimeSheet::NoteRunning(absl::Time now) {
  engine_.ForEachRunning([&](JobId id, const JobStats& stats) {
    if (stats.devices.empty()) return;
    const absl::Time start =
        std::max(stats.sent_at, last_finishes_[DeviceIndex(stats.devices.First())]);
    Running& job = running_.try_emplace(id, start, Shares(settled_seconds_.size())).first->second;
    stats.devices.ForEach([&](Place place) {
      job.shares[DeviceIndex(place)].running =
          absl::ToDoubleSeconds(now - std::max({settled_at_, stats.sent_at, job.since}));
    });
  });
}

void TimeSheet::Divide(size_t device, double seconds) {
  std::vector<Share*> shares;
  for (auto& [row, all] : rows_) shares.push_back(&all[device]);
  for (auto& [id, job] : running_) shares.push_back(&job.shares[device]);
  double total = 0;
  for (const Share* share : shares) total += share->running;
  for (Share* share : shares) {
    if (total > 0) share->given += seconds * std::exchange(share->running, 0) / total;
  }
  // Large transfers take turns too, and belong to no job.
  if (total <= 0) Record({}, device, {.given = seconds});
}

void TimeSheet::Settle() {
  const absl::Time now = absl::Now();
  NoteRunning(now);
  settled_at_ = now;
  const std::vector<double> seconds = engine_.DeviceSeconds();
  for (size_t device = 0; device < seconds.size(); ++device) {
    Divide(device, seconds[device] - std::exchange(settled_seconds_[device], seconds[device]));
    for (const auto& [row, shares] : rows_) Record(row, device, shares[device]);
    for (auto& [id, running] : running_) {
      const JobEntry* job = hooks_.find_job(id);
      if (job != nullptr && (job->kept || now - running.since >= kLeastForOwnRow))
        Record({id, job->outcome.name}, device, std::exchange(running.shares[device], {}));
    }
  }
  rows_.clear();
  const std::optional<TimeBudget>& budget = policy_.quotas.device_time;
  seconds_in_period_ = budget ? log_.SecondsInLast(policy_.name, budget->period) : 0;
}

void TimeSheet::Record(const RowKey& row, size_t device, const Share& share) {
  if (share.given <= 0 && share.jobs == 0) return;
  const int64_t hour = store::UsageLog::HourOf(settled_at_);
  if (std::exchange(hour_, hour) != hour) names_in_hour_.clear();
  const auto& [id, name] = row;
  if (id == JobId{} && names_in_hour_.size() < kMostNamesInAnHour) names_in_hour_.insert(name);
  const bool is_named = id != JobId{} || names_in_hour_.contains(name);
  log_.Add({policy_.name, hour, static_cast<int64_t>(device), Number(id), is_named ? name : ""},
           {share.jobs, share.given});
}

absl::Status TimeSheet::CheckQuota() {
  const std::optional<TimeBudget>& budget = policy_.quotas.device_time;
  if (!budget) return absl::OkStatus();
  if (absl::Now() - settled_at_ > kTick) Settle();
  const double limit = absl::ToDoubleSeconds(budget->time);
  if (seconds_in_period_ < limit) return absl::OkStatus();
  const int64_t days = budget->period / absl::Hours(24);
  return QuotaExceeded({"device_time", limit, seconds_in_period_},
                       absl::StrCat("the tenant has used up its device time of the last ",
                                    days == 1 ? "day" : absl::StrCat(days, " days")),
                       "wait until some of that use is older, or ask an admin to raise the quota");
}

}  // namespace weft::api
