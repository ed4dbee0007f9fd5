#pragma once

#include <list>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/daemon/engine/deferred_work.h"
#include "server/daemon/engine/in_flight_jobs.h"

namespace weft {

// Frees a tenant's memory, the least recently used first, for the tenant's own jobs and whenever
// the ledger asks. Data is written back in the background, while only that data's users wait.
class Evictor {
 public:
  // What must not be evicted, since the job that needs the room would only fetch it again.
  struct Spared {
    absl::flat_hash_set<const StoredPiece*> pieces;
    PlanInstanceId plan_instance{};
  };
  enum class Relief : uint8_t { kFreed, kComing, kNone };

  // `unpin` sends back to the queue the jobs that hold memory at a place while they wait for a
  // client. It returns true if there are any.
  Evictor(DeferredWork& deferred_work, Memory& memory, DataStore& data_store,
          WorkerSupervisor& worker, PlanCache& plans, const InFlightJobs& in_flight,
          absl::AnyInvocable<bool(Place)> unpin)
      : deferred_work_(deferred_work),
        memory_(memory),
        data_store_(data_store),
        worker_(worker),
        plans_(plans),
        in_flight_(in_flight),
        unpin_(std::move(unpin)) {}

  absl::StatusOr<Relief> MakeRoom(const Shortfall& shortfall, Spared spared);
  // Drops host instances whose values are also on a device or in a backing, until `bytes` fit or
  // no such instance is left.
  void MakeHostRoom(uint64_t bytes);
  // Call this after each scan of the queue. If no job asked the ledger for room during the scan,
  // the tenant leaves the ledger's line.
  void EndScan();
  // Has the queue scanned again shortly, since memory can come free without notice: a client reads
  // an output, or an outside program ends.
  void RetrySoon();
  // True if something has been told, during this scan, to wait for room that is being made.
  bool room_is_coming() const { return room_is_coming_; }
  // Keeps later jobs from taking that room for the rest of this scan.
  void Reserve(Place place) { reserved_ = place; }
  std::optional<Place> reserved() const { return reserved_; }

  // Answers the ledger.
  void Serve(const Demand& demand);
  // Evicts whatever exceeds the new budget, now and as more becomes idle.
  void OnBudgetChange();
  // Call this whenever jobs may have finished, or the worker may have unmapped a slab.
  void Advance();
  // Closes empty slabs as Memory::Trim does, and returns their total size.
  uint64_t DropEmptySlabs(std::optional<Place> full = std::nullopt, bool awaited = false);

  // Notes a rerun, which has no time to mark its data as used. That is done before any eviction.
  void NoteRerun(const std::shared_ptr<PreparedRun>& run, absl::Time now);
  // This changes whenever a rerun has to check its data and its plan again.
  uint64_t epoch() const { return epoch_; }
  uint64_t bytes_evicted() const { return bytes_evicted_; }

 private:
  struct Victim {
    DataRef data;
    std::vector<StoredPiece*> pieces;
  };
  struct Eviction {
    Place place = Place::kHost;
    std::vector<Victim> victims;
    uint64_t bytes = 0;
    bool forced = false;  // It may exceed the tenant's host quota.
    bool frees_slabs = false;
    bool copying = false;
  };
  using Evictions = std::list<Eviction>;
  // What could be evicted, the least recently used first. Busy data must wait for its jobs.
  struct Candidates {
    std::vector<Victim> idle;
    std::vector<Victim> busy;
    uint64_t bytes = 0;
  };

  Candidates FindCandidates(Place place, const Spared& spared);
  absl::StatusOr<Relief> MakeOwnRoom(const Shortfall& shortfall, const Spared& spared, bool forced);
  void Surrender(const Demand& demand, const Spared& spared);
  Evictions::iterator Choose(const Shortfall& shortfall, std::vector<Victim> candidates,
                             bool forced);
  absl::StatusOr<Relief> Begin(Evictions::iterator eviction);
  void Finish(Evictions::iterator eviction, bool copied);
  bool IsReady(const Eviction& eviction) const;
  uint64_t PromisedBytes(Place place) const;
  void Report(Place place, const Spared& spared);

  DeferredWork& deferred_work_;
  Memory& memory_;
  DataStore& data_store_;
  WorkerSupervisor& worker_;
  PlanCache& plans_;
  const InFlightJobs& in_flight_;
  absl::AnyInvocable<bool(Place)> unpin_;
  Evictions evictions_;
  Spared spared_;         // What the job needs for which the ledger was last asked.
  absl::Status failure_;  // A background eviction's error, which the next MakeRoom returns.
  // The bytes that the ledger was last told are being freed, by Number(place).
  std::vector<uint64_t> promised_ = std::vector<uint64_t>(memory_.place_count());
  PlaceSet short_of_slabs_;  // The places where the ledger wants whole slabs back.
  bool over_budget_ = false;
  bool asked_ = false;  // True if the ledger has been asked during this scan.
  bool in_line_ = false;
  bool room_is_coming_ = false;
  std::optional<Place> reserved_;
  EventLoop::Handle retry_timer_;
  std::vector<std::weak_ptr<PreparedRun>> reruns_;
  uint64_t epoch_ = 0;
  uint64_t bytes_evicted_ = 0;
};

}  // namespace weft
