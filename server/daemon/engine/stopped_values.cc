#include "server/daemon/engine/stopped_values.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace weft {
namespace {

// Null if the buffer is an instance of stored data.
std::shared_ptr<Allocation> InScratch(const InFlightJob& sent, const Buffer& buffer) {
  const std::vector<RegionId>& regions = sent.plan->planned.scratch;
  const auto region = std::ranges::find(regions, buffer.region);
  if (region == regions.end()) return nullptr;
  return std::make_shared<Allocation>(sent.plan_instance->scratch[region - regions.begin()],
                                      buffer.offset);
}

}  // namespace

absl::StatusOr<StoppedValues> StoppedValues::Find(Memory& memory, DataStore& data_store,
                                                  const InFlightJob& sent, const Stop& stop,
                                                  uint32_t reached) {
  const CachedPlan& plan = *sent.plan;
  const Program& program = *plan.plan_set->program;
  WEFT_ASSIGN_OR_RETURN(
      const std::vector<PieceAtStop> pieces,
      PiecesAtStop({program.graph, program.compiled.facts, plan.plan_set->shape, plan.entry},
                   plan.planned, stop.instruction));
  absl::flat_hash_set<PieceId> touched;
  for (const StateChange& change : plan.planned.phases[sent.phases_committed]) {
    if (change.written && change.first_write < reached) touched.insert(change.piece);
  }
  StoppedValues values(memory, data_store);
  for (const PieceAtStop& piece : pieces) {
    if (!piece.stored || sent.job->request.atomic) {
      WEFT_RETURN_IF_ERROR(values.AddCarried(sent, piece));
    } else if (touched.contains(piece.piece)) {
      WEFT_RETURN_IF_ERROR(values.AddStored(sent, piece));
    }
  }
  return values;
}

absl::Status StoppedValues::AddStored(const InFlightJob& sent, const PieceAtStop& piece) {
  const PreparedRun& run = sent.job->run();
  const Plan& plan = sent.plan->planned.plan;
  Change& change =
      changes_.emplace_back(run.uses[run.pieces[piece.piece].array].data, piece.ref.piece);
  if (!piece.value) return absl::OkStatus();
  change.valid_at = plan.PlaceOf(*piece.value);
  if (InScratch(sent, plan.buffers[*piece.value]) == nullptr) return absl::OkStatus();
  change.valid_at = Place::kHost;
  WEFT_ASSIGN_OR_RETURN(change.at_host, AddCopy(sent, piece, *piece.value));
  return absl::OkStatus();
}

absl::Status StoppedValues::AddCarried(const InFlightJob& sent, const PieceAtStop& piece) {
  if (!piece.value && !piece.carried) return absl::OkStatus();
  DataRef& data = carried_[piece.ref.variable];
  if (!data) {
    const Variable& variable = sent.plan->plan_set->program->graph.variables[piece.ref.variable];
    data = data_store_->Declare(variable.name, variable.layout);
  }
  Change& change = changes_.emplace_back(data, piece.ref.piece, Place::kHost);
  change.carried = true;
  if (piece.value) {
    WEFT_ASSIGN_OR_RETURN(change.at_host, AddCopy(sent, piece, *piece.value));
    return absl::OkStatus();
  }
  const StoredPiece& old =
      sent.job->request.progress.carried.at(piece.ref.variable)->pieces[piece.ref.piece];
  if (old.committed.valid.Has(Place::kHost)) {
    change.at_host = old.instances[0];
    return absl::OkStatus();
  }
  WEFT_ASSIGN_OR_RETURN(change.at_host,
                        copies_.AddToHost(old.instances[Number(old.committed.valid.First())],
                                          old.bytes, Memory::Terms::kOverdraft));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Allocation>> StoppedValues::AddCopy(const InFlightJob& sent,
                                                                   const PieceAtStop& piece,
                                                                   BufferId buffer) {
  const Plan& plan = sent.plan->planned.plan;
  std::shared_ptr<Allocation> source = InScratch(sent, plan.buffers[buffer]);
  if (!source)
    source = sent.job->run().pieces[piece.piece].stored->instances[Number(plan.PlaceOf(buffer))];
  return copies_.AddToHost(std::move(source), plan.buffers[buffer].bytes,
                           Memory::Terms::kOverdraft);
}

void StoppedValues::Commit(JobProgress& progress) {
  for (Change& change : changes_) {
    StoredPiece& piece = change.data->pieces[change.piece];
    PieceState state = piece.committed;
    change.valid_at ? state.WrittenAt(*change.valid_at) : state.LoseValue();
    piece.Settle(state);
    if (change.at_host) piece.instances[0] = std::move(change.at_host);
    change.data->NoteChange();
    ++change.data->pending;
    if (!change.carried) progress.half_written[change.data].insert(change.piece);
  }
  progress.carried = std::move(carried_);
}

void StoppedValues::Copy(DeferredWork& deferred_work, Done<absl::Status> done) && {
  deferred_work.InBackground(
      std::move(copies_),
      [changes = std::move(changes_), done = std::move(done)](const absl::Status& status) mutable {
        for (const Change& change : changes) --change.data->pending;
        std::move(done)(status);
      });
}

}  // namespace weft
