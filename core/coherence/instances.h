#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/coherence/future.h"
#include "core/coherence/piece_state.h"
#include "core/plan/builder.h"
#include "core/plan/pieces.h"
#include "core/plan/request.h"
#include "core/plan/scratch.h"

namespace weft {

// Follows the Modified, Shared and Invalid instances of a job's pieces while it is planned: finds
// them memory, and adds the copies that make them valid.
//
// A job that fits uses stored data's own instances. One that doesn't is *staged*: its stored data
// stays at the host, and each device's scratch memory caches what the next tasks need. Either way
// the only valid copy of stored data is never overwritten by other data, whenever the worker dies.
class Instances {
 public:
  enum class Value : uint8_t { kNone, kOnSomePaths, kFailed, kSome };

  struct Want {
    PieceId piece{};
    bool value = true;  // Otherwise only memory for it.
  };
  struct Temporary {
    uint64_t bytes = 0;
    std::string name;
  };

  Instances(const PlanRequest& request, const PieceTable& pieces, const Future& future,
            PlanBuilder& builder, bool staged);

  bool staged() const { return staged_; }
  // Where data that is used at a place stays for longer than a task.
  Place Residence(Place place) const { return staged_ ? Place::kHost : place; }

  Value ValueOf(PieceId piece) const;
  const PieceState& StateOf(PieceId piece) const { return records_[piece].state; }
  // The error for the current task, which `verb` a piece whose value isn't kSome.
  absl::Status NoValue(PieceId piece, std::string_view verb) const;

  // Has all of these at the place at once. The instances stay until the next call, and the
  // temporaries, which it returns, until they are released.
  absl::StatusOr<std::vector<BufferId>> Acquire(Place place, std::span<const Want> wants,
                                                std::span<const Temporary> temporaries = {});
  absl::StatusOr<BufferId> AcquireValue(PieceId piece, Place place);
  BufferId BufferAt(PieceId piece, Place place) const { return *Slot(piece, place); }
  // The piece's instance, if acquiring it would do nothing.
  std::optional<BufferId> InPlace(Want want, Place place) const {
    const bool lacks_value = want.value && !StateOf(want.piece).valid.Has(place);
    return IsCached(place) || lacks_value ? std::nullopt : Slot(want.piece, place);
  }
  void Release(BufferId temporary);

  void Wrote(PieceId piece, Place place);
  // The same for the planner, but no step writes it: where paths meet, it counts as valid only
  // there.
  void Assume(PieceId piece, Place place);
  // It counts as written, since from here on its instances may hold anything.
  void LoseValue(PieceId piece, Value value);
  void Restart(PieceId piece);
  void StartFromInput(PieceId piece, BufferId input);
  // For a job that goes on from a stop: each piece that had a value there starts with it.
  void StartFromCarried();
  // Frees the instances of one of the job's own pieces, which nothing will use again.
  void Retire(PieceId piece);
  // Empties the devices of a staged job.
  void EvictAll();

  // Leaves each stored piece that has changed valid in an instance of its own, and says how.
  absl::StatusOr<std::vector<StateChange>> EndPhase();
  void Describe(PlannedJob& job) const;
  // What a job that stopped here would have to keep. No piece may have partials.
  std::vector<PieceAtStop> AtStop() const;

 private:
  // Where a value can be had other than from a valid instance.
  enum class Origin : uint8_t {
    kNone,
    kEntry,  // Stored data that the job hasn't written: any instance can be valid from the start.
    kFill,
    kInitialValue,
    kInput,
    kCarried,
  };
  static constexpr uint32_t kUnwritten = UINT32_MAX;
  struct Record {
    PieceState state;
    Origin origin = Origin::kNone;
    Value lack = Value::kNone;       // Why it has no value, if it has none.
    bool changed = false;            // In this phase,
    bool written = false;            // as is this.
    bool replaced = false;           // Its value at entry is gone.
    mutable bool consulted = false;  // ValueOf was asked before that.
    uint32_t last_use = 0;
    uint32_t first_write = kUnwritten;  // The instruction, in this phase.
    Place written_at = Place::kHost;
  };
  // The pieces in a staged device's scratch memory that may be evicted, by their next use.
  struct Cache {
    absl::btree_set<std::pair<uint32_t, PieceId>> by_next_use;
    absl::flat_hash_map<PieceId, uint32_t> next_uses;
    std::vector<PieceId> pinned;
  };

  std::optional<BufferId>& Slot(PieceId piece, Place place) {
    return slots_[Number(piece) * place_count_ + Number(place)];
  }
  const std::optional<BufferId>& Slot(PieceId piece, Place place) const {
    return slots_[Number(piece) * place_count_ + Number(place)];
  }
  bool IsCached(Place place) const { return staged_ && place != Place::kHost; }
  uint32_t Now() const;

  std::optional<std::vector<BufferId>> Reserve(Place place, std::span<const Want> wants,
                                               std::span<const Temporary> temporaries);
  bool Allocate(PieceId piece, Place place);
  std::optional<BufferId> TakeScratch(Place place, uint64_t bytes, const std::string& name);
  absl::Status DoesNotFit(Place place, std::span<const Want> wants,
                          std::span<const Temporary> temporaries) const;
  absl::Status MakeValid(PieceId piece, Place place);
  void CopyFrom(BufferId source, PieceId piece, Place place);
  void NoteChange(PieceId piece);

  void Unpin(Place place);
  bool EvictOne(Place place);
  void Evict(PieceId piece, Place place);
  void Free(PieceId piece, Place place);

  const PlanRequest& request_;
  const PieceTable& pieces_;
  const Future& future_;
  PlanBuilder& builder_;
  const bool staged_;
  const size_t place_count_;
  IdVector<PieceId, Record> records_;
  std::vector<std::optional<BufferId>> slots_;
  std::vector<Scratch> scratch_;  // By Number(place),
  std::vector<Cache> caches_;     // as is this.
  absl::flat_hash_map<PieceId, BufferId> inputs_;
  IdVector<RegionId, std::optional<StoredInstance>> stored_;
  std::vector<PieceId> changed_;
};

}  // namespace weft
