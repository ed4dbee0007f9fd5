#include "server/daemon/engine/evictor.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "core/memory/range_allocator.h"

namespace weft {
namespace {

bool CanUnload(const StoredData& data) {
  return data.IsBacked() && !data.warned && data.backing->readable() && data.wanted.expired();
}

}  // namespace

absl::StatusOr<Evictor::Relief> Evictor::MakeRoom(const Shortfall& shortfall, Spared spared) {
  WEFT_RETURN_IF_ERROR(std::exchange(failure_, absl::OkStatus()));
  Relief relief = Relief::kComing;
  if (room_is_coming_) return relief;
  if (shortfall.place == Place::kHost || shortfall.kind == Shortfall::Kind::kOwn) {
    WEFT_ASSIGN_OR_RETURN(relief, MakeOwnRoom(shortfall, spared, /*forced=*/false));
  } else {
    spared_ = std::move(spared);
    asked_ = in_line_ = true;
    if (!memory_.account().Ask(shortfall)) relief = Relief::kNone;
  }
  room_is_coming_ = relief == Relief::kComing;
  if (room_is_coming_) RetrySoon();
  return relief;
}

void Evictor::EndScan() {
  room_is_coming_ = false;
  reserved_.reset();
  if (!std::exchange(asked_, false) && std::exchange(in_line_, false))
    memory_.account().StopAsking();
}

void Evictor::RetrySoon() {
  retry_timer_ =
      deferred_work_.loop().After(absl::Milliseconds(20), [this] { deferred_work_.Rescan(); });
}

void Evictor::MakeHostRoom(uint64_t bytes) {
  while (const std::optional<Shortfall> shortfall = memory_.account().Check(Place::kHost, bytes)) {
    if (MakeOwnRoom(*shortfall, {}, /*forced=*/false).value_or(Relief::kNone) != Relief::kFreed)
      return;
  }
}

void Evictor::Serve(const Demand& demand) {
  const Spared nothing;
  const Spared& spared = demand.own ? spared_ : nothing;
  unpin_(demand.shortfall.place);
  if (demand.shortfall.kind == Shortfall::Kind::kSlabs) short_of_slabs_.Add(demand.shortfall.place);
  const bool gave_empty_slabs = !demand.own && demand.shortfall.kind == Shortfall::Kind::kSlabs &&
                                DropEmptySlabs(demand.shortfall.place, /*awaited=*/true) > 0;
  if (demand.shortfall.bytes > 0 && !gave_empty_slabs) Surrender(demand, spared);
  Report(demand.shortfall.place, spared);
}

void Evictor::OnBudgetChange() {
  ++epoch_;
  over_budget_ = true;
  Advance();
}

void Evictor::Advance() {
  for (auto next = evictions_.begin(); next != evictions_.end();) {
    const auto eviction = next++;
    if (eviction->copying || !IsReady(*eviction)) continue;
    const Place place = eviction->place;
    failure_.Update(Begin(eviction).status());
    if (promised_[Number(place)] > 0) Report(place, {});
  }
  const bool sheds = std::exchange(over_budget_, false);
  for (size_t number = 1; number < promised_.size(); ++number) {
    const auto place = static_cast<Place>(number);
    if (promised_[number] > 0 && promised_[number] != PromisedBytes(place)) {
      if (short_of_slabs_.Has(place)) DropEmptySlabs(place, /*awaited=*/true);
      Report(place, {});
    }
    if (promised_[number] == 0) short_of_slabs_.Remove(place);
    while (sheds) {
      const std::optional<Shortfall> shortfall = memory_.account().Check(place, 0);
      if (!shortfall || shortfall->kind != Shortfall::Kind::kOwn) break;
      const absl::StatusOr<Relief> relief = MakeOwnRoom(*shortfall, {}, /*forced=*/true);
      if (relief.value_or(Relief::kNone) == Relief::kFreed) continue;
      over_budget_ |= relief.ok();
      break;
    }
  }
}

uint64_t Evictor::DropEmptySlabs(std::optional<Place> full, bool awaited) {
  uint64_t bytes = 0;
  for (ClosedSlab& slab : memory_.Trim(full)) {
    bytes += slab.bytes;
    worker_.DropSlab(std::move(slab));
  }
  if (awaited) worker_.InsistOnDrops();
  return bytes;
}

void Evictor::NoteRerun(const std::shared_ptr<PreparedRun>& run, absl::Time now) {
  if (std::exchange(run->rerun_at, now)) return;
  if (reruns_.size() == reruns_.capacity()) {
    std::erase_if(reruns_, [](const std::weak_ptr<PreparedRun>& other) { return other.expired(); });
    reruns_.reserve(2 * reruns_.size());
  }
  reruns_.push_back(run);
}

Evictor::Candidates Evictor::FindCandidates(Place place, const Spared& spared) {
  for (const std::weak_ptr<PreparedRun>& weak : std::exchange(reruns_, {})) {
    if (const std::shared_ptr<PreparedRun> run = weak.lock()) run->AgeData();
  }
  Candidates candidates;
  for (DataRef& data : data_store_.Residents(place)) {
    if (data->held()) continue;
    std::vector<Ticket> users;
    data->claims.AppendConflicts(/*exclusive=*/true, in_flight_, users);
    if (in_flight_.AnyMayStall(users) || (place == Place::kHost && !users.empty())) continue;
    std::vector<StoredPiece*> pieces;
    for (StoredPiece& piece : data->pieces) {
      if (!piece.instances[Number(place)] || spared.pieces.contains(&piece)) continue;
      if (place == Place::kHost && piece.committed.valid == PlaceSet(place) &&
          (!CanUnload(*data) || DataStore::IsDownloading(piece))) {
        continue;
      }
      pieces.push_back(&piece);
      candidates.bytes += RoundUp(piece.bytes, kBufferAlignment);
    }
    if (pieces.empty()) continue;
    (users.empty() ? candidates.idle : candidates.busy)
        .push_back({std::move(data), std::move(pieces)});
  }
  return candidates;
}

absl::StatusOr<Evictor::Relief> Evictor::MakeOwnRoom(const Shortfall& shortfall,
                                                     const Spared& spared, bool forced) {
  const std::optional<PlanCache::PlanInstanceRef> coldest =
      plans_.ColdestPlanInstance(shortfall.place, spared.plan_instance);
  if (coldest && coldest->idle()) {
    plans_.RetirePlanInstance(*coldest);
    return Relief::kFreed;
  }
  bool pending = false;
  for (const Eviction& eviction : evictions_) {
    if (eviction.place == shortfall.place && eviction.copying) return Relief::kComing;
    pending |= eviction.place == shortfall.place;
  }
  Candidates candidates = FindCandidates(shortfall.place, spared);
  if (!candidates.idle.empty()) return Begin(Choose(shortfall, std::move(candidates.idle), forced));
  // A busy plan instance becomes idle once the room is reserved, if not before.
  if (!pending && candidates.busy.empty())
    return coldest || unpin_(shortfall.place) ? Relief::kComing : Relief::kNone;
  if (!pending) Choose(shortfall, std::move(candidates.busy), forced);
  return Relief::kComing;
}

void Evictor::Surrender(const Demand& demand, const Spared& spared) {
  const Shortfall& shortfall = demand.shortfall;
  Candidates candidates = FindCandidates(shortfall.place, spared);
  const std::optional<PlanCache::PlanInstanceRef> coldest =
      plans_.ColdestPlanInstance(shortfall.place, spared.plan_instance);
  const bool instance_is_colder =
      coldest &&
      (candidates.idle.empty()
           ? coldest->idle() || candidates.busy.empty()
           : coldest->idle() && coldest->plan->used_at < candidates.idle.front().data->last_used);
  if (instance_is_colder) {
    plans_.RetirePlanInstance(*coldest);
    if (shortfall.kind == Shortfall::Kind::kSlabs)
      DropEmptySlabs(shortfall.place, /*awaited=*/true);
  } else if (!candidates.idle.empty()) {
    const absl::Status status =
        Begin(Choose(shortfall, std::move(candidates.idle), !demand.own)).status();
    if (demand.own) failure_.Update(status);
  } else if (!candidates.busy.empty()) {
    Choose(shortfall, std::move(candidates.busy), !demand.own);
  }
}

Evictor::Evictions::iterator Evictor::Choose(const Shortfall& shortfall,
                                             std::vector<Victim> candidates, bool forced) {
  Eviction eviction{.place = shortfall.place,
                    .forced = forced,
                    .frees_slabs = shortfall.kind == Shortfall::Kind::kSlabs};
  absl::flat_hash_set<SlabId> slabs;
  for (Victim& victim : candidates) {
    std::erase_if(victim.pieces, [&](const StoredPiece* piece) {
      const SlabId slab = piece->instances[Number(shortfall.place)]->address().slab;
      // A slab goes back to the device only when all that is in it has gone.
      if (eviction.bytes >= shortfall.bytes && !(eviction.frees_slabs && slabs.contains(slab)))
        return true;
      slabs.insert(slab);
      eviction.bytes += RoundUp(piece->bytes, kBufferAlignment);
      return false;
    });
    if (victim.pieces.empty()) continue;
    victim.data->holder = Holder::kEviction;
    eviction.victims.push_back(std::move(victim));
  }
  ++epoch_;
  return evictions_.insert(evictions_.end(), std::move(eviction));
}

bool Evictor::IsReady(const Eviction& eviction) const {
  return std::ranges::all_of(eviction.victims, [&](const Victim& victim) {
    return victim.data->claims.IsIdle(in_flight_);
  });
}

absl::StatusOr<Evictor::Relief> Evictor::Begin(Evictions::iterator eviction) {
  const Place place = eviction->place;
  std::vector<StoredPiece*> dirty;
  uint64_t host_bytes = 0;
  for (const Victim& victim : eviction->victims) {
    victim.data->claims.Disturb();
    for (StoredPiece* piece : victim.pieces) {
      if (place == Place::kHost || piece->committed.valid != PlaceSet(place)) continue;
      dirty.push_back(piece);
      host_bytes += piece->instances[0] ? 0 : piece->bytes;
    }
  }
  if (dirty.empty()) {
    Finish(eviction, /*copied=*/true);
    return Relief::kFreed;
  }

  MakeHostRoom(host_bytes);
  std::vector<DeviceManager::Transfer> transfers;
  for (StoredPiece* piece : dirty) {
    const absl::StatusOr<DeviceManager::Transfer> transfer = data_store_.WriteBack(
        *piece, place, eviction->forced ? Memory::Terms::kOverdraft : Memory::Terms::kPlain);
    if (!transfer.ok()) {
      Finish(eviction, /*copied=*/false);
      return transfer.status();
    }
    transfers.push_back(*transfer);
  }
  eviction->copying = true;
  deferred_work_.InBackground(
      [&device_manager = memory_.device_manager(), victims = eviction->victims,
       transfers = std::move(transfers)] { return device_manager.Copy(transfers); },
      [this, eviction](const absl::Status& status) {
        if (!status.ok()) spdlog::warn("can't move data to the host: {}", status.message());
        if (!eviction->forced) failure_.Update(status);
        Finish(eviction, status.ok());
        Advance();
      });
  return Relief::kComing;
}

void Evictor::Finish(Evictions::iterator eviction, bool copied) {
  const Eviction done = std::move(*eviction);
  evictions_.erase(eviction);
  for (const Victim& victim : done.victims) {
    victim.data->holder = Holder::kNobody;
    for (StoredPiece* piece : victim.pieces) {
      if (!copied) break;
      PieceState state = piece->committed;
      if (state.valid == PlaceSet(Place::kHost) && done.place == Place::kHost) {
        victim.data->unloaded = victim.data->backing;
      } else {
        if (state.valid == PlaceSet(done.place)) state.CopiedTo(Place::kHost);
        state.Evicted(done.place);
      }
      piece->Settle(state);
      piece->instances[Number(done.place)].reset();
    }
  }
  if (copied && done.place != Place::kHost) bytes_evicted_ += done.bytes;
  if (done.frees_slabs) DropEmptySlabs(done.place, /*awaited=*/true);
  deferred_work_.Rescan();
}

uint64_t Evictor::PromisedBytes(Place place) const {
  uint64_t bytes = worker_.DroppingBytes(place) + plans_.Scratch(place).retiring;
  for (const Eviction& eviction : evictions_) bytes += eviction.place == place ? eviction.bytes : 0;
  return bytes;
}

void Evictor::Report(Place place, const Spared& spared) {
  const Candidates candidates = FindCandidates(place, spared);
  const std::optional<PlanCache::PlanInstanceRef> coldest =
      plans_.ColdestPlanInstance(place, spared.plan_instance);
  Offer offer{.promised_bytes = PromisedBytes(place)};
  if (coldest || !candidates.busy.empty()) offer.coldest = absl::Now();
  if (coldest && coldest->idle()) offer.coldest = coldest->plan->used_at;
  if (!candidates.idle.empty()) {
    offer.coldest =
        std::min(offer.coldest.value_or(absl::Now()), candidates.idle.front().data->last_used);
  }
  const uint64_t used = memory_.account().DataBytes(place);
  const uint64_t movable =
      candidates.bytes + plans_.Scratch(place, spared.plan_instance).movable + offer.promised_bytes;
  offer.pinned_bytes = used - std::min(used, movable);
  offer.copying = std::ranges::any_of(evictions_, [&](const Eviction& eviction) {
    return eviction.place == place && eviction.copying;
  });
  offer.freed =
      std::exchange(promised_[Number(place)], offer.promised_bytes) > offer.promised_bytes;
  memory_.account().Report(place, offer);
}

}  // namespace weft
