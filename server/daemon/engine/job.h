#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "core/schedule/claims.h"
#include "core/schedule/events.h"
#include "server/daemon/engine/data_store.h"
#include "server/daemon/engine/engine.h"
#include "server/daemon/engine/plan_cache.h"

namespace weft {

struct DataUse {
  DataRef data;
  bool exclusive = false;
};

struct PreparedRun {
  PreparedRun() = default;
  PreparedRun(const PreparedRun&) = delete;
  PreparedRun& operator=(const PreparedRun&) = delete;
  ~PreparedRun() { AgeData(); }

  struct Piece {
    StoredPiece* stored = nullptr;
    uint32_t array = 0;
  };

  std::shared_ptr<PlanSet> plan_set;
  std::vector<DataUse> uses;  // By the shape's array numbers.
  IdVector<PieceId, Piece> pieces;
  Charge charge;

  // While this is intact, the last run has left the data just as the plan wants it.
  std::shared_ptr<Claim> steady_claim;
  std::weak_ptr<CachedPlan> steady_plan;
  uint64_t steady_epoch = 0;           // The evictor's, at that run.
  std::optional<absl::Time> rerun_at;  // Of the last such run that its data doesn't know of.

  void AgeData() {
    const std::optional<absl::Time> used = std::exchange(rerun_at, std::nullopt);
    if (!used) return;
    for (const DataUse& use : uses) use.data->last_used = std::max(use.data->last_used, *used);
  }

  IdVector<PieceId, PieceState> PlannedStates() const {
    IdVector<PieceId, PieceState> states;
    states.reserve(pieces.size());
    for (const Piece& piece : pieces) states.push_back(piece.stored->planned);
    return states;
  }
};

// Why the dispatcher last left a job in the queue, if not for its data.
enum class Obstacle : uint8_t { kNone, kMemory, kWorker, kStart, kLoad, kPause };

struct Job {
  JobId id{};
  uint64_t sequence = 0;  // Its place among jobs and operations on data.
  JobRequest request;
  JobStats stats;
  std::optional<Ticket> ticket;  // While it is with the worker.
  absl::Status cancellation;
  absl::Status withdrawal;  // A cancellation that counts only if the worker hasn't started it.
  int lost_fetches = 0;
  Obstacle obstacle = Obstacle::kNone;
  Place lacks_memory_at = Place::kHost;
  std::optional<absl::Time> lacks_memory_since;
  // While memory can't move: the most that its plan should take of each device, if it can do with
  // that, and how long it waits in all before it looks again.
  std::vector<uint64_t> budget_caps;
  absl::Duration patience = absl::Seconds(1);
  bool held = false;       // By its request's before_start.
  bool in_line = false;    // It has asked the ledger for room.
  bool surprised = false;  // It has found none where the ledger saw some.
  bool compacted = false;  // Its own data has been moved out of the way.
  absl::Duration run_time;
  // Only for an upload or a download that goes straight between shared memory and a device: if
  // that doesn't work out, this does it by way of the host.
  absl::AnyInvocable<void(StoredData&) &&> by_host;
  std::optional<std::pair<WaitId, std::string>> awaiting;
  std::chrono::nanoseconds awaits_since{};     // By the steady clock.
  SignalCounts signals;                        // As PlanSet has them, less those given.
  uint64_t unacknowledged_bytes = 0;           // Of its emits, as kEmitWindow counts them.
  std::chrono::nanoseconds acknowledged_at{};  // By the steady clock.
  EventLoop::Handle timer;                     // For its deadline, and then for its cancellation.
  std::shared_ptr<void> pin;                   // See Loader.
  Charge charge;

  bool suspending = false;  // It is to stay in the queue, or go back there,
  bool suspended = false;   // and its caller has been told that it has.
  bool copying = false;     // Its values are on their way out of the memory that it stopped with.
  std::shared_ptr<void> variables;  // It keeps its modules loaded in the worker meanwhile.
  // An event whose signal it has taken, for the await at which it goes on.
  std::optional<std::string> signal_in_hand;

  bool saving = false;                       // A save is on its way to the disk,
  std::vector<EventLoop::Work> behind_save;  // and all that the job has done since waits for that.
  SignalCounts signals_behind_save;
  absl::Status save_failure;
  std::optional<JobResult> result;  // It has ended, but still keeps its place in the queue.

  bool has_run() const { return request.progress.point.has_value(); }
  // Does it now, unless it has to wait for a save.
  void AfterSave(EventLoop::Work work) {
    saving ? behind_save.push_back(std::move(work)) : std::move(work)();
  }
  // About what the daemon holds for it, in the engine and in front of it.
  uint64_t HeapBytes() const {
    uint64_t bytes = 2048 + request.parameters.size() + signals.size() * 64;
    for (const std::string& input : request.inputs) bytes += input.size();
    return bytes;
  }
  PreparedRun& run() const { return *request.run; }
  const absl::Status& WhyStopped() const { return cancellation.ok() ? withdrawal : cancellation; }
};

using UnfinishedJobs = absl::btree_map<JobId, std::shared_ptr<Job>>;

}  // namespace weft
