#include "core/plan/planner.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/memory/range_allocator.h"
#include "core/plan/lower/planning.h"
#include "core/plan/passes/passes.h"
#include "core/plan/placement.h"
#include "core/plan/specialise/specialise.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

// Adds a buffer in the transfer region for each piece that has bytes. Every piece consumes an
// offset.
std::vector<std::pair<PieceId, BufferId>> AddTransfers(Planning& planning,
                                                       const std::vector<VariableId>& variables,
                                                       const std::string& role,
                                                       const uint64_t*& next_offset) {
  std::vector<std::pair<PieceId, BufferId>> buffers;
  for (const VariableId variable : variables) {
    planning.pieces.ForEachPiece(variable, [&](PieceId piece) {
      const uint64_t offset = *next_offset++;
      const uint64_t bytes = planning.pieces[piece].bytes;
      if (bytes == 0) return;
      buffers.emplace_back(piece,
                           planning.builder.AddBuffer({planning.job.transfer.value(), offset, bytes,
                                                       role + planning.pieces.Name(piece)}));
    });
  }
  return buffers;
}

absl::Status ReturnOutput(Planning& planning, PieceId piece, BufferId output) {
  Instances& instances = planning.instances;
  if (instances.ValueOf(piece) != Instances::Value::kSome)
    return instances.NoValue(piece, "outputs");
  const Place place = instances.StateOf(piece).CheapestSource(Place::kHost);
  WEFT_ASSIGN_OR_RETURN(const BufferId source, instances.AcquireValue(piece, place));
  planning.builder.AddSupport(
      WholeCopy(planning.builder.plan(), CopyStep::Purpose::kOutput, source, output));
  return absl::OkStatus();
}

absl::StatusOr<PlannedJob> LowerJob(Planning& planning) {
  const PlanRequest& request = planning.request;
  const JobShape& shape = request.shape;
  const std::vector<uint64_t> offsets = TransferOffsets(request.graph, shape);
  if (offsets.back() > 0)
    planning.job.transfer = planning.builder.plan().regions.Add({Place::kHost, offsets.back()});
  const uint64_t* offset = offsets.data();
  for (const auto& [piece, buffer] : AddTransfers(planning, shape.inputs, "input ", offset)) {
    planning.instances.StartFromInput(piece, buffer);
  }
  const std::optional<ResumePoint>& start = shape.start;
  if (start) planning.instances.StartFromCarried();
  WEFT_RETURN_IF_ERROR(planning.fuser.Decide());
  WEFT_RETURN_IF_ERROR(start ? LowerFrom(planning, request.graph.body, *start)
                             : LowerTasks(planning, request.graph.body));
  planning.builder.LeaveTasks();
  WEFT_RETURN_IF_ERROR(planning.partials.FoldAll());
  for (const auto& [piece, buffer] : AddTransfers(planning, shape.outputs, "output ", offset)) {
    WEFT_RETURN_IF_ERROR(ReturnOutput(planning, piece, buffer));
  }
  WEFT_RETURN_IF_ERROR(planning.Commit());

  planning.instances.Describe(planning.job);
  planning.job.device_budgets = request.device_budgets;
  planning.job.open_devices = request.open_devices;
  planning.job.staged = planning.instances.staged();
  planning.job.plan = std::move(planning.builder.plan());
  // A device can't start the host's own work.
  planning.job.plan.device_launch =
      request.graph.device_launch &&
      std::ranges::none_of(planning.job.plan.blocks, [](const Block& block) {
        return std::ranges::any_of(block.steps, [](const Step& step) {
          return NeedsTheCpu(step) || RunsAlone(step) || LateValuesOf(step) != LateId{};
        });
      });
  CutIntoSegments(planning.job.plan, planning.controls);
  return std::move(planning.job);
}

bool Fits(const Plan& plan, const std::vector<uint64_t>& budgets) {
  std::vector<uint64_t> used(budgets.size(), 0);
  for (const Region& region : plan.regions) {
    if (region.place != Place::kHost)
      used[DeviceIndex(region.place)] += RoundUp(region.bytes, kBufferAlignment);
  }
  return std::ranges::equal(used, budgets, std::less_equal<>());
}

// The bytes that coherence copies, with those in a loop counted many times over.
double Traffic(const Plan& plan, std::span<const ControlSpan> controls) {
  constexpr double kGuessedPasses = 16;
  std::vector<int> opened(plan.program.size() + 1);
  for (const ControlSpan control : controls) {
    ++opened[control.begin];
    --opened[control.end];
  }
  double traffic = 0;
  int depth = 0;
  for (size_t at = 0; at < plan.program.size(); ++at) {
    depth += opened[at];
    if (const auto* run = std::get_if<instruction::Run>(&plan.program[at]))
      traffic += plan.blocks[run->block].bytes_copied * std::pow(kGuessedPasses, depth);
  }
  return traffic;
}

// What a loop keeps on a device leaves less room for what one pass uses again, so either extreme
// may be the best.
absl::StatusOr<PlannedJob> LowerStaged(const PlanRequest& request, const PieceTable& pieces,
                                       const IdVector<TaskId, Place>& places) {
  std::optional<PlannedJob> best;
  double least = 0;
  for (const double share : {0.0, 0.5, 0.875}) {
    Planning planning(request, pieces, places, /*staged=*/true);
    planning.job.kept_share = share;
    absl::StatusOr<PlannedJob> job = LowerJob(planning);
    if (!best && (!job.ok() || planning.controls.empty())) return job;
    if (!job.ok()) break;
    if (const double traffic = Traffic(job->plan, planning.controls); !best || traffic < least) {
      best = *std::move(job);
      least = traffic;
    }
  }
  return std::move(best).value();
}

}  // namespace

absl::StatusOr<PlannedJob> PlanJob(const PlanRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const PieceTable pieces, PieceTable::Create(request.graph, request.shape));
  const IdVector<TaskId, Place> places = PlaceTasks(request, pieces);
  const auto lower_whole = [&] {
    Planning planning(request, pieces, places, /*staged=*/false);
    return LowerJob(planning);
  };
  WEFT_ASSIGN_OR_RETURN(PlannedJob job, lower_whole());
  if (!Fits(job.plan, request.device_budgets)) {
    WEFT_ASSIGN_OR_RETURN(job, LowerStaged(request, pieces, places));
  }
  // No pass runs under `--check`, which blames single steps, and reads buffers through others that
  // contain them.
  if (request.shape.check) return job;
  PassContext context = {request.facts, job.scratch, request.trace ? &job.notes : nullptr};
  // A staged job may have evicted the instance that it wrote, so a stop may read any copy of it.
  if (job.staged && !job.plan.stops.empty()) context.scratch = {};
  const auto run_passes = [&](Pass::Function Pass::* part, const PassContext& given) {
    for (const Pass& pass : Passes()) {
      if (pass.*part != nullptr && !std::ranges::contains(request.shape.disabled_passes, pass.name))
        (pass.*part)(job.plan, given);
    }
  };
  run_passes(&Pass::prepare, context);
  job.tuning = request.tuning;
  if (!job.tuning) {
    run_passes(&Pass::apply, context);
    return job;
  }
  Specialise(request, context, job);
  Facts facts = request.facts;
  facts.resize(facts.size() + job.specialised.size());
  run_passes(&Pass::apply, {facts, {}, context.notes});
  return job;
}

absl::StatusOr<std::vector<PieceAtStop>> PiecesAtStop(PlanRequest request, const PlannedJob& job,
                                                      uint32_t instruction) {
  request.device_budgets = job.device_budgets;
  request.open_devices = job.open_devices;
  request.tuning = job.tuning;
  WEFT_ASSIGN_OR_RETURN(const PieceTable pieces, PieceTable::Create(request.graph, request.shape));
  const IdVector<TaskId, Place> places = PlaceTasks(request, pieces);
  Planning planning(request, pieces, places, job.staged);
  planning.job.kept_share = job.kept_share;
  planning.stops.LookFor(instruction);
  LowerJob(planning).IgnoreError();
  std::optional<std::vector<PieceAtStop>>& found = planning.stops.found();
  if (!found) return absl::InternalError("the job stopped where its plan has no stop");
  return *std::move(found);
}

IdVector<PieceId, EntryState> EntryStates(const IdVector<PieceId, PieceState>& states,
                                          bool placement_is_open) {
  IdVector<PieceId, EntryState> entry;
  entry.reserve(states.size());
  for (const PieceState& state : states) {
    EntryState& known = entry.emplace_back();
    if (state.HasValue()) known.value = EntryState::Value::kSome;
    if (state.failed) known.value = EntryState::Value::kFailed;
    if (placement_is_open) known.devices = state.valid;
    known.devices.Remove(Place::kHost);
  }
  return entry;
}

std::vector<Fetch> MissingInstances(const PlannedJob& job,
                                    const IdVector<PieceId, PieceState>& states) {
  std::vector<Fetch> fetches;
  for (const auto& [piece, place, region, valid_at_entry] : job.instances) {
    if (valid_at_entry && !states[piece].valid.Has(place)) {
      fetches.push_back(
          {piece, states[piece].CheapestSource(place), place, job.plan.regions[region].bytes});
    }
  }
  return fetches;
}

Plan PlanFetches(std::span<const Fetch> fetches) {
  Plan plan;
  Block block;
  for (const Fetch& fetch : fetches) {
    const BufferId from =
        plan.buffers.Add({plan.regions.Add({fetch.from, fetch.bytes}), 0, fetch.bytes, "source"});
    const BufferId to =
        plan.buffers.Add({plan.regions.Add({fetch.to, fetch.bytes}), 0, fetch.bytes, "target"});
    block.steps.Add(WholeCopy(plan, CopyStep::Purpose::kCoherence, from, to));
    block.bytes_copied += fetch.bytes;
  }
  const BlockId only = plan.blocks.Add(std::move(block));
  std::ranges::find(Passes(), "batch", &Pass::name)->apply(plan, {Facts()});
  // Copies in one direction share a bus anyway, and a CUDA graph of a few sequences starts faster
  // than a wide one.
  absl::flat_hash_map<std::pair<Place, Place>, StepId> latest;
  IdVector<StepId, Step>& steps = plan.blocks[only].steps;
  for (StepId id{}; id < steps.NextId(); id = StepId{Number(id) + 1}) {
    const auto* copy = std::get_if<CopyStep>(&steps[id].action);
    if (copy == nullptr) continue;
    const std::pair direction(plan.PlaceOf(copy->from.buffer), plan.PlaceOf(copy->to.buffer));
    if (const auto [before, first] = latest.try_emplace(direction, id); !first) {
      steps[id].after = {std::exchange(before->second, id)};
    }
  }
  plan.program = {instruction::Run{only}, instruction::Commit{}};
  plan.segments = {{0, 1}};
  return plan;
}

}  // namespace weft
