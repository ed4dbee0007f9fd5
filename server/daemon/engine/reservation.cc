#include "server/daemon/engine/reservation.h"

#include <algorithm>
#include <utility>

#include "core/memory/range_allocator.h"
#include "server/daemon/engine/blame.h"
#include "server/daemon/engine/transfers.h"

namespace weft {
namespace {

constexpr size_t kMaxPlanInstances = 4;

}  // namespace

bool WritesDownloadedInstance(const PreparedRun& run, const StoredInstance& instance) {
  const PreparedRun::Piece& piece = run.pieces[instance.piece];
  return instance.place == Place::kHost && DataStore::IsDownloading(*piece.stored) &&
         (run.uses[piece.array].exclusive || !piece.stored->planned.valid.Has(Place::kHost));
}

absl::Status Reservation::TakeOwnMemory() {
  ChoosePlanInstance();
  return TakeRest();
}

absl::Status Reservation::TakeAll() {
  const PreparedRun& run = sent_.job->run();
  const PlannedJob& planned = sent_.plan->planned;
  if (sent_.job->request.atomic) {
    replaced_.assign(run.pieces.size(), 0);
    for (const std::vector<StateChange>& phase : planned.phases) {
      for (const StateChange& change : phase) {
        if (change.written) replaced_[change.piece] = 1;
      }
    }
  }
  ChoosePlanInstance();
  WEFT_RETURN_IF_ERROR(CheckDevices());

  std::vector<std::shared_ptr<Allocation>> instances;
  for (const StoredInstance& instance : planned.instances) {
    const PreparedRun::Piece& piece = run.pieces[instance.piece];
    if (NeedsMemory(instance)) {
      WEFT_ASSIGN_OR_RETURN(instances.emplace_back(),
                            Allocate(instance.place, piece.stored->bytes));
    } else if (WritesDownloadedInstance(run, instance)) {
      run.uses[piece.array].data->claims.Disturb();
      WEFT_RETURN_IF_ERROR(data_store_.EnsurePrivateHostInstance(*piece.stored));
    }
  }
  WEFT_RETURN_IF_ERROR(TakeRest());
  Install(std::move(instances));
  return absl::OkStatus();
}

Evictor::Spared Reservation::Needs() const {
  Evictor::Spared needs;
  if (sent_.plan_instance != nullptr) needs.plan_instance = sent_.plan_instance->id;
  // The job would have to load again whatever was dropped for its backing.
  for (const PreparedRun::Piece& piece : sent_.job->run().pieces) {
    if (shortfall_->place == Place::kHost && piece.stored->planned.valid == PlaceSet(Place::kHost))
      needs.pieces.insert(piece.stored);
  }
  for (const StoredInstance& instance : sent_.plan->planned.instances) {
    if (instance.place == shortfall_->place && !Replaces(instance.piece))
      needs.pieces.insert(sent_.job->run().pieces[instance.piece].stored);
  }
  return needs;
}

void Reservation::ChoosePlanInstance() {
  CachedPlan& plan = *sent_.plan;
  PlanInstance* shortest = nullptr;
  for (PlanInstance& plan_instance : plan.plan_instances) {
    if (plan_instance.retiring) continue;
    if (plan_instance.jobs == 0 || std::ranges::contains(sent_.after, plan_instance.last)) {
      sent_.plan_instance = &plan_instance;
      return;
    }
    if (!plan.may_stall && (shortest == nullptr || plan_instance.jobs < shortest->jobs))
      shortest = &plan_instance;
  }
  sent_.plan_instance = shortest;
  wants_new_plan_instance_ = shortest == nullptr || plan.plan_instances.size() < kMaxPlanInstances;
}

bool Reservation::NeedsMemory(const StoredInstance& instance) const {
  return Replaces(instance.piece) ||
         !sent_.job->run().pieces[instance.piece].stored->instances[Number(instance.place)];
}

absl::Status Reservation::CheckDevices() {
  const PlannedJob& planned = sent_.plan->planned;
  missing_.assign(memory_.place_count(), 0);
  const auto add = [&](RegionId id) {
    const Region& region = planned.plan.regions[id];
    missing_[Number(region.place)] += RoundUp(region.bytes, kBufferAlignment);
  };
  for (const StoredInstance& instance : planned.instances) {
    if (NeedsMemory(instance)) add(instance.region);
  }
  if (sent_.plan_instance == nullptr) std::ranges::for_each(planned.scratch, add);

  const Account& account = memory_.account();
  if (std::ranges::all_of(missing_, [](uint64_t bytes) { return bytes == 0; }))
    return absl::OkStatus();
  for (size_t number = 0; number < missing_.size(); ++number) {
    // A tenant that evictions have put past its host quota gets no more memory anywhere, except to
    // resume a job.
    if (missing_[number] == 0 && (number > 0 || sent_.job->has_run())) continue;
    shortfall_ = account.Check(static_cast<Place>(number), missing_[number]);
    if (shortfall_) return account.Refusal(*shortfall_, missing_[number]);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Allocation>> Reservation::Allocate(Place place, uint64_t bytes) {
  auto allocation = memory_.Allocate(place, bytes, Memory::Terms::kPlain, &shortfall_);
  if (missing_.empty()) return allocation;
  uint64_t& missing = missing_[Number(place)];
  missing -= std::min(missing, RoundUp(bytes, kBufferAlignment));
  if (shortfall_ && shortfall_->kind == Shortfall::Kind::kSlabs && shortfall_->bytes > 0) {
    shortfall_->bytes += missing;
    refused_by_driver_ = true;
  }
  return allocation;
}

absl::Status Reservation::TakeRest() {
  CachedPlan& plan = *sent_.plan;
  // A marker describes a single job, so it can't be shared.
  sent_.progress =
      wants_new_plan_instance_ || plan.marker ? nullptr : sent_.plan_instance->progress.lock();
  if (sent_.progress == nullptr) {
    WEFT_ASSIGN_OR_RETURN(
        sent_.progress, memory_.Allocate(Place::kHost, kProgressBytes, Memory::Terms::kOverdraft));
  }
  if (plan.plan_set) WEFT_RETURN_IF_ERROR(PlaceTransfers(sent_, memory_, shortfall_));
  if (!wants_new_plan_instance_) return absl::OkStatus();

  std::vector<std::shared_ptr<Allocation>> scratch;
  for (const RegionId id : plan.planned.scratch) {
    const Region& region = plan.planned.plan.regions[id];
    auto memory = Allocate(region.place, region.bytes);
    // A further plan instance isn't worth evicting for.
    if (!memory.ok() && sent_.plan_instance != nullptr) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(scratch.emplace_back(), std::move(memory));
  }
  sent_.plan_instance = &plans_.AddPlanInstance(plan, std::move(scratch));
  return absl::OkStatus();
}

void Reservation::Install(std::vector<std::shared_ptr<Allocation>> instances) {
  const PreparedRun& run = sent_.job->run();
  if (sent_.job->request.atomic) {
    sent_.set_aside = std::make_shared<SetAside>();
    for (uint32_t number = 0; number < run.pieces.size(); ++number) {
      if (!Replaces(PieceId{number})) continue;
      SetAside::Piece& piece =
          sent_.set_aside->pieces.emplace_back(run.pieces[PieceId{number}].stored);
      piece.instances.resize(memory_.place_count());
    }
    sent_.set_aside->Swap();
  }
  auto next = instances.begin();
  for (const StoredInstance& instance : sent_.plan->planned.instances) {
    if (NeedsMemory(instance))
      run.pieces[instance.piece].stored->instances[Number(instance.place)] = std::move(*next++);
  }
}

}  // namespace weft
