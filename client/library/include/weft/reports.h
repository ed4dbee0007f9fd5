// What a daemon says of itself, its data, its jobs and its tokens. The fields are those of the
// messages of these names in proto/weft/v1. Times are in seconds since 1970, and 0 for never. Each
// `json` is the whole message as one object.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/job.h"
#include "weft/value.h"

namespace weft::inline library {

struct DaemonStatus {
  struct Device {
    std::string place;    // "device:0"
    std::string backend;  // "cuda" or "cpu"
    std::string name;
    uint64_t memory_bytes;  // What Weft may use.
    uint64_t used_bytes;    // By the caller's tenant.
    uint64_t all_tenants_bytes;
    uint64_t outside_bytes;  // By programs outside Weft.
    uint64_t total_bytes;
    std::string fault;  // Why it is unusable; empty if it is well.
  };
  struct Quota {
    std::string name;
    double limit;
    double use;
  };
  struct Tenant {
    std::string name;
    double weight;
    std::string priority;
    double device_seconds;
    uint64_t device_bytes;
    uint64_t host_bytes;
    uint64_t queued_jobs;
    uint64_t running_jobs;
    std::vector<Quota> quotas;
  };

  std::string version;
  std::string sandbox_fault;  // Why workers and compilers run unconfined; empty if they don't.
  bool keeps_state;
  bool draining;
  std::vector<Device> devices;
  std::vector<Tenant> tenants;  // For an admin all that have called, else the caller's.

  // The caller's tenant, and what it has.
  std::string tenant;
  bool admin;
  uint64_t host_used_bytes;
  uint64_t sessions;
  uint64_t data;
  uint64_t graphs;
  uint64_t queued_jobs;
  uint64_t running_jobs;
  uint64_t workers_replaced;

  std::string json;
};

struct DataInfo {
  std::string name;
  Layout layout;
  uint64_t bytes;
  bool has_value;
  bool frozen;
  bool saved;                    // A restarted daemon would have it as it is now.
  bool has_saved_value;          // "NAME@saved" can be read, and Client::Restore goes back to it.
  std::optional<Error> failure;  // Set while a failed job may have left it half written.
};

struct JobInfo {
  enum class State : uint8_t {
    kQueued = 1,
    kRunning,
    kWaiting,  // For an event.
    kSucceeded,
    kFailed,
    kCancelled,
    kRefused,      // Nothing ran, and nothing changed.
    kInterrupted,  // It was running when the daemon ended, and could not be suspended.
    kSuspended,    // By Client::Suspend. It has not ended.
  };

  bool ended() const { return state >= State::kSucceeded && state != State::kSuspended; }

  uint64_t id;
  State state;
  std::string name;
  bool detached;
  std::string waits_for;  // Why it is queued or waiting, in words.
  double submitted;
  double finished;
  std::optional<Error> error;  // If it ended, and didn't succeed.
  JobStats stats;
  std::string stats_json;
  std::string json;
  std::string tenant;  // If the call named it.
};

std::string ToText(JobInfo::State state);  // "queued"

struct JobLog {
  JobInfo job;
  std::string printed;
  bool cut;  // The start of the text, or all of it, is no longer kept.
};

// Only the members that UsageOptions asks for are set.
struct UsageRow {
  std::string tenant;
  std::string day;
  std::string place;
  uint64_t job_id;  // 0 for the short jobs of one name.
  std::string job_name;
  uint64_t jobs;
  double device_seconds;
  std::string json;
};

struct UsageOptions {
  std::string tenant;  // By default the caller's, or for an admin all.
  double since = 0;
  double until = 0;
  bool by_day = false;
  bool by_device = false;
  bool by_job = false;
};

struct TokenInfo {
  std::string id;
  std::string tenant;
  std::string note;
  double created;
  double expires;
  std::string secret;  // Only CreateToken gives it.
  std::string json;
};

}  // namespace weft::inline library
