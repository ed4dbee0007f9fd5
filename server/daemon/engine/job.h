#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "core/schedule/events.h"
#include "server/daemon/engine/prepared_run.h"

namespace weft {

// Why the dispatcher last left a job in the queue, if the reason was not the job's data.
enum class Obstacle : uint8_t { kNone, kMemory, kWorker, kStart, kLoad, kPause, kKernels };

// What a job has done so far to get the device memory that it lacks.
struct MemoryWait {
  Place place = Place::kHost;
  std::optional<absl::Time> since;
  // If no memory can be moved, the job is planned again within these sizes, one for each device.
  std::vector<uint64_t> budget_caps;
  // The total wait before it next tries a smaller plan.
  absl::Duration patience = absl::Seconds(1);
  bool in_line = false;            // It has asked the ledger for room.
  bool refused_by_driver = false;  // The driver has refused memory that the ledger had room for.
  bool compacted = false;          // Its own data has been evicted, to be packed into fewer slabs.
};

// A job from its submission until its end has been reported.
struct Job {
  // Where the job is. MoveTo lists the ways from one state to another.
  enum class State : uint8_t {
    kQueued,      // It is in the queue, for the first time or again.
    kInFlight,    // The worker has it, and it has a ticket.
    kCopyingOut,  // It has stopped, and its values are being copied out of its scratch memory.
    kSuspended,   // It stays in the queue until it is resumed.
    kEnding,      // It has a result, but keeps its place in the queue until the disk is done.
    kEnded,
  };

  JobId id{};
  uint64_t sequence = 0;  // Its place in the order of all jobs and operations on data.
  JobRequest request;
  State state = State::kQueued;
  std::optional<Ticket> ticket;
  JobResult result;
  JobStats stats;
  absl::Duration run_time;
  Charge charge;
  EventLoop::Handle timer;  // It enforces the deadline, and later a cancellation.

  // What has been asked of it.
  absl::Status cancellation;
  absl::Status withdrawal;  // A cancellation that counts only if the worker hasn't started it.
  bool suspending = false;  // It is to be suspended, or has been.

  // What it waits for in the queue.
  Obstacle obstacle = Obstacle::kNone;
  MemoryWait memory_wait;
  bool held = false;                // Its request's before_start has yet to say go.
  int lost_fetches = 0;             // How often a worker has died while fetching its data.
  std::shared_ptr<void> pin;        // This keeps the data that Loader has read for it in memory.
  std::shared_ptr<void> variables;  // This keeps its modules loaded in the worker.
  // A large upload or download runs as a job, which copies between shared memory and a device. If
  // that fails, this does the same by way of the host.
  absl::AnyInvocable<void(StoredData&) &&> via_host;

  // Its events and emits. Times are by the steady clock.
  std::optional<std::pair<WaitId, std::string>> awaiting;
  std::chrono::nanoseconds awaits_since{};
  std::optional<std::string> signal_in_hand;  // It took this signal while it was in the queue.
  SignalCounts signals;                       // The signals that it may still give.
  uint64_t unacknowledged_bytes = 0;          // Counted as for kEmitWindow.
  std::chrono::nanoseconds acknowledged_at{};

  // While a save task is being written to disk, whatever the job does next is held back.
  bool saving = false;
  std::vector<EventLoop::Work> behind_save;
  SignalCounts signals_behind_save;
  absl::Status save_failure;

  void MoveTo(State next);
  bool has_run() const { return request.progress.point.has_value(); }
  PreparedRun& run() const { return *request.run; }
  const absl::Status& WhyStopped() const { return cancellation.ok() ? withdrawal : cancellation; }
  // Does the work now, or when the save that is under way is on disk.
  void AfterSave(EventLoop::Work work) {
    saving ? behind_save.push_back(std::move(work)) : std::move(work)();
  }
  // About how much memory the daemon holds for the job, in the engine and outside it.
  uint64_t HeapBytes() const;
};

using UnfinishedJobs = absl::btree_map<JobId, std::shared_ptr<Job>>;

}  // namespace weft
