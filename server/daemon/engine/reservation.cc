#include "server/daemon/engine/reservation.h"

#include <algorithm>
#include <utility>

#include "core/memory/range_allocator.h"
#include "server/daemon/engine/blame.h"
#include "server/daemon/engine/transfers.h"

namespace weft {
namespace {

constexpr size_t kMaxLanes = 4;

}  // namespace

bool WritesDownloadedInstance(const PreparedRun& run, const StoredInstance& instance) {
  const PreparedRun::Piece& piece = run.pieces[instance.piece];
  return instance.place == Place::kHost && Catalogue::IsDownloading(*piece.stored) &&
         (run.uses[piece.array].exclusive || !piece.stored->planned.valid.Has(Place::kHost));
}

absl::Status Outfit::TakeOwnMemory() {
  ChooseLane();
  return TakeRest();
}

absl::Status Outfit::TakeAll() {
  const PreparedRun& run = flight_.job->run();
  const PlannedJob& planned = flight_.plan->planned;
  if (flight_.job->request.atomic) {
    replaced_.assign(run.pieces.size(), 0);
    for (const std::vector<StateChange>& stage : planned.stages) {
      for (const StateChange& change : stage) {
        if (change.written) replaced_[change.piece] = 1;
      }
    }
  }
  ChooseLane();
  WEFT_RETURN_IF_ERROR(CheckDevices());

  std::vector<std::shared_ptr<Allocation>> instances;
  for (const StoredInstance& instance : planned.instances) {
    const PreparedRun::Piece& piece = run.pieces[instance.piece];
    if (NeedsMemory(instance)) {
      WEFT_ASSIGN_OR_RETURN(instances.emplace_back(),
                            Allocate(instance.place, piece.stored->bytes));
    } else if (WritesDownloadedInstance(run, instance)) {
      run.uses[piece.array].data->claims.Disturb();
      WEFT_RETURN_IF_ERROR(parts_.catalogue.EnsurePrivateHostInstance(*piece.stored));
    }
  }
  WEFT_RETURN_IF_ERROR(TakeRest());
  Install(std::move(instances));
  return absl::OkStatus();
}

Evictor::Spared Outfit::Needs() const {
  Evictor::Spared needs;
  if (flight_.lane != nullptr) needs.lane = flight_.lane->id;
  // The job would have to load again whatever was dropped for its backing.
  for (const PreparedRun::Piece& piece : flight_.job->run().pieces) {
    if (lack_->place == Place::kHost && piece.stored->planned.valid == PlaceSet(Place::kHost))
      needs.pieces.insert(piece.stored);
  }
  for (const StoredInstance& instance : flight_.plan->planned.instances) {
    if (instance.place == lack_->place && !Replaces(instance.piece))
      needs.pieces.insert(flight_.job->run().pieces[instance.piece].stored);
  }
  return needs;
}

void Outfit::ChooseLane() {
  CachedPlan& plan = *flight_.plan;
  Lane* shortest = nullptr;
  for (Lane& lane : plan.lanes) {
    if (lane.broken) continue;
    if (lane.jobs == 0 || std::ranges::contains(flight_.after, lane.last)) {
      flight_.lane = &lane;
      return;
    }
    if (!plan.may_stall && (shortest == nullptr || lane.jobs < shortest->jobs)) shortest = &lane;
  }
  flight_.lane = shortest;
  wants_new_lane_ = shortest == nullptr || plan.lanes.size() < kMaxLanes;
}

bool Outfit::NeedsMemory(const StoredInstance& instance) const {
  return Replaces(instance.piece) ||
         !flight_.job->run().pieces[instance.piece].stored->instances[Number(instance.place)];
}

absl::Status Outfit::CheckDevices() {
  const PlannedJob& planned = flight_.plan->planned;
  missing_.assign(parts_.memory.place_count(), 0);
  const auto add = [&](RegionId id) {
    const Region& region = planned.plan.regions[id];
    missing_[Number(region.place)] += RoundUp(region.bytes, kBufferAlignment);
  };
  for (const StoredInstance& instance : planned.instances) {
    if (NeedsMemory(instance)) add(instance.region);
  }
  if (flight_.lane == nullptr) std::ranges::for_each(planned.scratch, add);

  const Account& account = parts_.memory.account();
  if (std::ranges::all_of(missing_, [](uint64_t bytes) { return bytes == 0; }))
    return absl::OkStatus();
  for (size_t number = 0; number < missing_.size(); ++number) {
    // A tenant that evictions have put past its host quota gets no more memory anywhere, but
    // for a job that has run to go on.
    if (missing_[number] == 0 && (number > 0 || flight_.job->has_run())) continue;
    lack_ = account.Check(static_cast<Place>(number), missing_[number]);
    if (lack_) return account.Refusal(*lack_, missing_[number]);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Allocation>> Outfit::Allocate(Place place, uint64_t bytes) {
  auto allocation = parts_.memory.Allocate(place, bytes, Memory::Terms::kPlain, &lack_);
  if (missing_.empty()) return allocation;
  uint64_t& missing = missing_[Number(place)];
  missing -= std::min(missing, RoundUp(bytes, kBufferAlignment));
  if (lack_ && lack_->kind == Lack::Kind::kSlabs && lack_->bytes > 0) {
    lack_->bytes += missing;
    surprised_ = true;
  }
  return allocation;
}

absl::Status Outfit::TakeRest() {
  CachedPlan& plan = *flight_.plan;
  // A marker tells of one job alone.
  flight_.progress = wants_new_lane_ || plan.marker ? nullptr : flight_.lane->progress.lock();
  if (flight_.progress == nullptr) {
    WEFT_ASSIGN_OR_RETURN(flight_.progress, parts_.memory.Allocate(Place::kHost, kProgressBytes,
                                                                   Memory::Terms::kOverdraft));
  }
  if (plan.family) WEFT_RETURN_IF_ERROR(PlaceTransfers(flight_, parts_.memory, lack_));
  if (!wants_new_lane_) return absl::OkStatus();

  std::vector<std::shared_ptr<Allocation>> scratch;
  for (const RegionId id : plan.planned.scratch) {
    const Region& region = plan.planned.plan.regions[id];
    auto memory = Allocate(region.place, region.bytes);
    // A further lane isn't worth evicting for.
    if (!memory.ok() && flight_.lane != nullptr) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(scratch.emplace_back(), std::move(memory));
  }
  flight_.lane = &parts_.plans.AddLane(plan, std::move(scratch));
  return absl::OkStatus();
}

void Outfit::Install(std::vector<std::shared_ptr<Allocation>> instances) {
  const PreparedRun& run = flight_.job->run();
  if (flight_.job->request.atomic) {
    flight_.set_aside = std::make_shared<SetAside>();
    for (uint32_t number = 0; number < run.pieces.size(); ++number) {
      if (!Replaces(PieceId{number})) continue;
      SetAside::Piece& piece =
          flight_.set_aside->pieces.emplace_back(run.pieces[PieceId{number}].stored);
      piece.instances.resize(parts_.memory.place_count());
    }
    flight_.set_aside->Swap();
  }
  auto next = instances.begin();
  for (const StoredInstance& instance : flight_.plan->planned.instances) {
    if (NeedsMemory(instance))
      run.pieces[instance.piece].stored->instances[Number(instance.place)] = std::move(*next++);
  }
}

}  // namespace weft
