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
    bool value = true;  // If false, only memory is wanted, not the value.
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
  Place Residence(PieceId piece, Place place) const {
    return caches_[Number(place)].kept.contains(piece) ? place : Residence(place);
  }

  Value ValueOf(PieceId piece) const;
  const PieceState& StateOf(PieceId piece) const { return records_[piece].state; }
  // The error for a task that uses a piece whose value isn't kSome. `verb` says how it uses it.
  absl::Status NoValue(PieceId piece, std::string_view verb) const;

  // Makes all the wanted instances and the temporaries present at the place at once, and returns
  // the temporaries' buffers. The instances stay until the next call, the temporaries until
  // Release.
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
  // Like Wrote, though no step writes the piece. Where two paths of control meet, this makes the
  // piece count as valid only at `place`.
  void Assume(PieceId piece, Place place);
  // The piece counts as written, since from here on its instances may hold anything.
  void LoseValue(PieceId piece, Value value);
  void Restart(PieceId piece);
  // Gives the piece a value of zeros, if it has none.
  void ZeroUnlessSet(PieceId piece);
  void StartFromInput(PieceId piece, BufferId input);
  // Gives each piece of a resumed job the value that it had at the stop, if it had one.
  void StartFromCarried();
  // Frees the instances of one of the job's own pieces, which nothing will use again.
  void Retire(PieceId piece);
  // Empties the devices of a staged job, but for what is kept.
  void EvictAll();
  // Acquires an instance on a staged job's device, which isn't evicted until ReleaseKept.
  absl::Status Keep(Want want, Place place);
  void ReleaseKept();

  // Leaves each changed stored piece valid in an instance of its own, and returns the changes.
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
    kZeros,
    kInitialValue,
    kInput,
    kCarried,
  };
  static constexpr uint32_t kUnwritten = UINT32_MAX;
  struct Record {
    PieceState state;
    Origin origin = Origin::kNone;
    Value lack = Value::kNone;       // Why it has no value, if it has none.
    bool changed = false;            // It has changed in this phase.
    bool written = false;            // It has been written in this phase.
    bool replaced = false;           // Its value at entry is gone.
    mutable bool consulted = false;  // ValueOf was asked about its value at entry.
    uint32_t last_use = 0;
    uint32_t first_write = kUnwritten;  // The first instruction of this phase to write it.
    Place written_at = Place::kHost;
  };
  // The pieces in a staged device's scratch memory that may be evicted, by their next use.
  struct Cache {
    absl::btree_set<std::pair<uint32_t, PieceId>> by_next_use;
    absl::flat_hash_map<PieceId, uint32_t> next_uses;
    std::vector<PieceId> pinned;
    absl::btree_set<PieceId> kept;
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
  std::optional<KernelId> CopyKernelOf(PieceId piece) const;
  bool MustGoByTheHost(PieceId piece, Place place) const;
  Place SourceAtEntry(PieceId piece, Place place) const;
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
  std::vector<Scratch> scratch_;  // Indexed by Number(place).
  std::vector<Cache> caches_;     // Indexed by Number(place).
  absl::flat_hash_map<PieceId, BufferId> inputs_;
  IdVector<RegionId, std::optional<StoredInstance>> stored_;
  std::vector<PieceId> changed_;
};

}  // namespace weft
