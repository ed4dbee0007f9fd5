// A job as its table and its feeds see it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/daemon/tenant/call.h"
#include "server/daemon/tenant/event_log.h"
#include "server/daemon/tenant/runnable_graph.h"
#include "server/daemon/tenant/saved_data.h"

namespace weft::api {

class JobFeed;

// The stream that started a job which is not kept. It acknowledges the emits that it is given.
class JobOwner {
 public:
  virtual ~JobOwner() = default;
  virtual void OnEvent(Event&& event) = 0;
};

// The events that feeds give: all of a kept job's, and only the last of another's.
struct JobLog {
  EventLog events;
  uint64_t visible = 0;  // The events from this one on wait for the disk.
  uint64_t next_sequence = 1;
  std::vector<JobFeed*> feeds;
  uint64_t emit_weight = 0;          // Of the events,
  uint64_t acknowledged_weight = 0;  // and of those before this one:
  uint64_t first_unacknowledged = 0;
  uint64_t output_bytes = 0;
  bool watched_to_end = false;

  absl::Status refusal;  // Why the job could not be stored, and so was never accepted.
  // For a job that finished under an earlier daemon, whose events are on disk alone.
  std::optional<v1::JobInfo> stored;
  bool dropped = false;  // From the history, and so from the disk.

  uint64_t value_bytes() const { return emit_weight + output_bytes; }

  void Push(Event event, bool numbered);
  // Lets feeds give all that has been pushed.
  void Publish();
  // Acknowledges emits, and drops them, as far as the feeds allow.
  void SettleEmits(Engine& engine, JobId job);
};

struct Suspension {
  bool requested = false;  // By SuspendJob, so that only ResumeJob lets it go on.
  bool parked = false;     // Because the daemon is stopping.
  bool suspended = false;  // The engine has done it.
  bool storing = false;
  std::vector<std::shared_ptr<Responder<v1::JobInfo>>> suspenders;
  std::vector<std::shared_ptr<Responder<v1::JobInfo>>> resumers;  // They wait while it is storing.
  std::map<DataRef, NameTable::Entry> carried;  // The ids that the job's own arrays are stored by.
  std::vector<std::shared_ptr<void>> drafts;    // SavedData::HoldDraft's.
};

struct JobEntry {
  JobId id{};
  uint64_t tag = 0;
  // Detached, or with a key: it goes on without a client, and is on disk if there is one.
  bool kept = false;
  std::string key;
  std::shared_ptr<const ResolvedRun> run;  // Null once the engine has done with it.
  std::weak_ptr<const Program> program;
  Outcome outcome;
  bool finished = false;    // As clients see it.
  bool started = false;     // For a job on disk: it is marked so there.
  uint64_t disk_bytes = 0;  // About what it takes on disk, which the quota counts.
  JobOwner* owner = nullptr;
  std::unique_ptr<JobLog> log;
  std::vector<std::shared_ptr<Responder<v1::JobInfo>>> cancellers;
  std::unique_ptr<Suspension> suspension;  // Once it has been asked to suspend.
  // What it has changed of named data, from when it succeeds until that is on disk.
  SavedData::BatchPtr changes;
};

}  // namespace weft::api
