// The state of one job that JobRegistry and JobFeed share. Use it only on the tenant's loop.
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

// The stream that started a job that is not kept. It receives the job's events, and must
// acknowledge the emits to the engine.
class JobOwner {
 public:
  virtual ~JobOwner() = default;
  virtual void OnEvent(Event&& event) = 0;
};

// The events that feeds read. A kept job logs all its events, and any other job only its last.
struct JobLog {
  EventLog events;
  uint64_t visible = 0;  // Events from this number on are hidden until the disk is written.
  uint64_t next_sequence = 1;
  std::vector<JobFeed*> feeds;
  uint64_t emit_weight = 0;          // The memory that the emits in `events` take.
  uint64_t acknowledged_weight = 0;  // The part of emit_weight that is acknowledged.
  // The number of the first event that has not been acknowledged to the engine.
  uint64_t first_unacknowledged = 0;
  uint64_t output_bytes = 0;
  bool watched_to_end = false;

  absl::Status refusal;  // Why the job could not be stored, and so was never accepted.
  // Set if the job finished under an earlier daemon, so that its events are only on disk.
  std::optional<v1::JobInfo> stored;
  bool dropped = false;  // Whether the job has left the history, and so the disk.

  uint64_t value_bytes() const { return emit_weight + output_bytes; }

  void Push(Event event, bool numbered);
  // Makes all events visible, and wakes the feeds.
  void Publish();
  // Acknowledges emits to the engine, and drops old ones, as far as the feeds' progress allows.
  void SettleEmits(Engine& engine, JobId job);
};

// The state of a job that has been asked to suspend.
struct Suspension {
  bool requested = false;  // SuspendJob asked for it, so only ResumeJob ends it.
  bool parked = false;     // The daemon asked for it, because it is stopping.
  bool suspended = false;  // The engine has suspended the job.
  bool storing = false;
  std::vector<std::shared_ptr<Responder<v1::JobInfo>>> suspenders;
  // These wait for `storing` to end.
  std::vector<std::shared_ptr<Responder<v1::JobInfo>>> resumers;
  // Entries that give the job's temporary arrays the ids that they are stored under.
  std::map<DataRef, NameTable::Entry> carried;
  std::vector<std::shared_ptr<void>> drafts;  // Results of SavedData::HoldDraft.
};

struct JobEntry {
  JobId id{};
  uint64_t tag = 0;
  // A job is kept if it is detached or has an idempotency key. It runs on without its client, and
  // is stored on disk if the daemon has a state directory.
  bool kept = false;
  std::string key;
  std::shared_ptr<const RunNames> run;  // Null once the engine has finished the job.
  std::weak_ptr<const Program> program;
  Outcome outcome;
  bool finished = false;    // Whether clients can see that the job has finished.
  bool started = false;     // Whether the job is marked as started on disk.
  uint64_t disk_bytes = 0;  // The estimate that the disk quota counts.
  JobOwner* owner = nullptr;
  std::string printed;         // The end of what a job that isn't kept has printed.
  uint64_t printed_bytes = 0;  // All that the job has printed under this daemon.
  std::unique_ptr<JobLog> log;
  std::vector<std::shared_ptr<Responder<v1::JobInfo>>> cancellers;
  std::unique_ptr<Suspension> suspension;  // Null until the job is asked to suspend.
  // The job's changes to named data, from when the job succeeds until they are committed.
  SavedData::BatchPtr changes;
};

}  // namespace weft::api
