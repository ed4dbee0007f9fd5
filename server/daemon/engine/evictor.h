#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "server/daemon/engine/parts.h"

namespace weft {

// Gives up a tenant's memory, the coldest first: for the tenant's own jobs, and when the ledger
// asks. The device manager writes data back in the background, while only that data's users wait.
class Evictor : private EngineParts {
 public:
  // What the job that needs the room would only have to fetch again.
  struct Spared {
    absl::flat_hash_set<const StoredPiece*> pieces;
    PlanInstanceId plan_instance{};
  };
  enum class Relief : uint8_t { kFreed, kComing, kNone };

  // `unpin` takes back to the queue the jobs that hold memory on a device while they wait for a
  // client, and says whether any are on their way there.
  Evictor(const EngineParts& parts, absl::AnyInvocable<bool(Place)> unpin);

  absl::StatusOr<Relief> MakeRoom(const Lack& lack, Spared spared);
  // Drops host instances whose values are on a device or in a backing too, until so many bytes fit
  // or none is left.
  void MakeHostRoom(uint64_t bytes);
  // After each scan of the queue: if nothing asked the ledger in it, the tenant leaves the line.
  void EndScan();
  // Memory also comes free without notice: a client reads an output, or an outside program ends.
  void RetrySoon();
  // In this scan, something has been told to wait for it.
  bool room_is_coming() const { return room_is_coming_; }
  // For the rest of this scan, the room that is coming there is for the job that has asked.
  void Reserve(Place place) { reserved_ = place; }
  std::optional<Place> reserved() const { return reserved_; }
  void Serve(const Demand& demand);
  // Moves out what is past the budget, now and as it becomes idle.
  void OnBudgetChange();
  // For whenever jobs may have finished, or the worker may have let go of a slab.
  void Advance();
  // Returns their bytes.
  uint64_t DropEmptySlabs(std::optional<Place> full = std::nullopt, bool awaited = false);

  // A job that is dispatched in constant time can't mark its data as used, so that is done here,
  // when it matters.
  void NoteRerun(const std::shared_ptr<PreparedRun>& run, absl::Time now);
  // It changes when such a job has to look at its data and its plan again.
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
    bool forced = false;  // It happens whatever the tenant's host quota.
    bool frees_slabs = false;
    bool copying = false;
  };
  using Evictions = std::list<Eviction>;
  // What could go. Busy data can once the jobs that the worker has are done.
  struct Candidates {
    std::vector<Victim> idle;  // The coldest first,
    std::vector<Victim> busy;  // as are these.
    uint64_t bytes = 0;
  };

  void RefreshAges();
  Candidates FindCandidates(Place place, const Spared& spared);
  absl::StatusOr<Relief> MakeOwnRoom(const Lack& lack, const Spared& spared, bool forced);
  void Surrender(const Demand& demand, const Spared& spared);
  Evictions::iterator Choose(const Lack& lack, std::vector<Victim> candidates, bool forced);
  absl::StatusOr<Relief> Begin(Evictions::iterator eviction);
  void Finish(Evictions::iterator eviction, bool copied);
  bool IsReady(const Eviction& eviction) const;
  uint64_t PromisedBytes(Place place) const;
  void Report(Place place, const Spared& spared);

  absl::AnyInvocable<bool(Place)> unpin_;
  Evictions evictions_;
  Spared spared_;         // For the job on whose behalf the ledger was last asked.
  absl::Status failure_;  // Of an eviction that no caller was there to hear of.
  // By Number(place): what the ledger was last told is on its way.
  std::vector<uint64_t> promised_;
  PlaceSet short_of_slabs_;  // Where that was promised for want of slabs, and not only of budget.
  bool over_budget_ = false;
  bool asked_ = false;  // In this scan.
  bool in_line_ = false;
  bool room_is_coming_ = false;
  std::optional<Place> reserved_;
  EventLoop::Handle retry_timer_;
  std::vector<std::weak_ptr<PreparedRun>> reruns_;
  uint64_t epoch_ = 0;
  uint64_t bytes_evicted_ = 0;
};

}  // namespace weft
