#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/daemon/store/usage_log.h"
#include "server/daemon/tenant/job_entry.h"

namespace weft::api {

// Puts a tenant's device time in the usage log, and holds the tenant to its quota of it. Use it
// only on the tenant's loop.
//
// The time comes from the turns, which weftd measures for a tenant as a whole. Every second it is
// divided among the tenant's jobs on each device, by how long each was running.
class TimeSheet {
 public:
  struct Hooks {
    absl::AnyInvocable<const JobEntry*(JobId) const> find_job;
    absl::AnyInvocable<bool() const> has_jobs;
    absl::AnyInvocable<void(const absl::Status& why) const> cancel_all;
  };

  TimeSheet(EventLoop& loop, Engine& engine, const TenantPolicy& policy, store::UsageLog& log,
            Hooks hooks);

  // Call this when a job is accepted, and NoteFinished once it has its outcome.
  void Watch();
  void NoteFinished(const JobEntry& job);
  // Brings the log up to date.
  void Settle();

  // The use that the quota counts, as of the last Settle. It is 0 without a quota.
  double seconds_in_period() const { return seconds_in_period_; }
  absl::Status CheckQuota();

 private:
  struct Share {
    double running = 0;  // The seconds for which its jobs ran.
    double given = 0;    // Device time that is theirs already.
    uint64_t jobs = 0;
  };
  using Shares = absl::InlinedVector<Share, 1>;  // By device.
  using RowKey = std::pair<JobId, std::string>;

  // A job that a Settle has found running. Its time stays here until it is known to get a row of
  // its own, or has finished.
  struct Running {
    absl::Time since;
    Shares shares;
  };

  void NoteRunning(absl::Time now);
  void Divide(size_t device, double seconds);
  void Record(const RowKey& row, size_t device, const Share& share);

  EventLoop& loop_;
  Engine& engine_;
  const TenantPolicy& policy_;
  store::UsageLog& log_;
  const Hooks hooks_;

  std::vector<double> settled_seconds_;    // By device.
  std::vector<absl::Time> last_finishes_;  // By device.
  absl::Time settled_at_ = absl::InfinitePast();
  absl::flat_hash_map<RowKey, Shares> rows_;
  absl::flat_hash_map<JobId, Running> running_;
  int64_t hour_ = 0;
  absl::flat_hash_set<std::string> names_in_hour_;
  double seconds_in_period_ = 0;
  EventLoop::Handle timer_;
};

}  // namespace weft::api
