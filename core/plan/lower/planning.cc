#include "core/plan/lower/planning.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "core/plan/lower/side_by_side.h"

namespace weft {
namespace {

void Trace(Planning& planning, TaskId task) {
  planning.pieces.ForEachUse(planning.graph.tasks[task], [&](const PieceUse& use) {
    TracedState& traced = planning.job.trace.emplace_back(task, planning.pieces.Name(use.piece));
    const PlaceSet reducing = planning.partials.PlacesOf(use.piece);
    for (size_t number = 0; number <= planning.request.device_budgets.size(); ++number) {
      const auto place = static_cast<Place>(number);
      traced.states.push_back(
          reducing.Has(place) ? Msir::kReduction : planning.instances.StateOf(use.piece).At(place));
    }
  });
}

// A temporary's memory is free once the last task that uses it is planned, or the outermost loop or
// branch around that task.
void RetireTemporaries(Planning& planning, TaskId first, uint32_t end) {
  for (uint32_t number = Number(first); number < end; ++number) {
    planning.pieces.ForEachUse(planning.graph.tasks[TaskId{number}], [&](const PieceUse& use) {
      if (!planning.pieces.IsStored(use.piece) &&
          planning.future.NextUse(use.piece, end - 1) == Future::kNever) {
        planning.partials.Drop(use.piece);
        planning.instances.Retire(use.piece);
      }
    });
  }
}

// Commits what a job did before an event or a save, so that it stands even if the job fails later.
absl::Status CommitUnlessNested(Planning& planning) {
  return planning.control_depth == 0 ? planning.Commit() : absl::OkStatus();
}

}  // namespace

Planning::Planning(const PlanRequest& request, const PieceTable& pieces,
                   const IdVector<TaskId, Place>& places, bool staged)
    : request(request),
      graph(request.graph),
      pieces(pieces),
      places(places),
      future(request, pieces),
      builder(graph, /*serial=*/request.shape.check),
      instances(request, pieces, future, builder, staged),
      partials(graph, pieces, builder, instances),
      fuser(*this),
      stops(*this),
      late(graph, builder.plan()),
      symbols(*this) {}

bool Planning::MayRearrange(std::string_view pass) const {
  const JobShape& shape = request.shape;
  return !shape.stops_often && !shape.start && !shape.check && !instances.staged() &&
         !std::ranges::contains(shape.disabled_passes, pass);
}

void Planning::Note(std::string_view pass, std::string text) {
  constexpr size_t kMaxNotes = 8192;
  if (request.trace && job.notes.size() < kMaxNotes)
    job.notes.push_back({std::string(pass), std::move(text)});
}

absl::StatusOr<std::vector<BufferId>> Planning::Prepare(
    Place place, std::span<const PieceUse> uses,
    std::span<const Instances::Temporary> temporaries) {
  absl::InlinedVector<Instances::Want, 8> wants;
  for (const PieceUse& use : uses) {
    if (use.NeedsValue()) {
      WEFT_RETURN_IF_ERROR(partials.Fold(use.piece, place));
      const bool has_failed = instances.ValueOf(use.piece) == Instances::Value::kFailed;
      if (has_failed ? use.replaces : use.takes_zeros) instances.ZeroUnlessSet(use.piece);
      if (instances.ValueOf(use.piece) != Instances::Value::kSome) {
        return instances.NoValue(use.piece, use.access == Access::kRead ? "reads" : "updates");
      }
    } else {
      partials.Drop(use.piece);
    }
    wants.push_back({use.piece, use.NeedsValue()});
  }
  return instances.Acquire(place, wants, temporaries);
}

absl::StatusOr<BufferId> Planning::Read(PieceId piece, Place place) {
  const PieceUse use{piece};
  WEFT_RETURN_IF_ERROR(Prepare(place, {&use, 1}).status());
  return instances.BufferAt(piece, place);
}

absl::Status Planning::Commit() {
  WEFT_RETURN_IF_ERROR(partials.FoldAll());
  WEFT_ASSIGN_OR_RETURN(std::vector<StateChange> changes, instances.EndPhase());
  job.phases.push_back(std::move(changes));
  builder.Append(instruction::Commit{});
  return absl::OkStatus();
}

// Pieces with no bytes are tokens. Kernels that can see the same module variables may be changing
// them, so they keep their order too.
std::vector<PlanBuilder::Lock> LocksOf(const Planning& planning, const Task& task) {
  std::vector<PlanBuilder::Lock> locks;
  for (const Operand& operand : task.operands) {
    const PieceId piece = planning.pieces.Find(operand.data);
    if (planning.pieces[piece].bytes == 0)
      locks.push_back({Number(piece), operand.access != Access::kRead});
  }
  if (const uint64_t group = VariableGroup(task, planning.request.facts); group != 0) {
    locks.push_back({group << 32, true});
  }
  return locks;
}

absl::Status LowerTasks(Planning& planning, std::span<const TaskId> tasks) {
  for (size_t index = 0; index < tasks.size(); ++index) {
    const TaskId id = tasks[index];
    WEFT_RETURN_IF_ERROR(planning.stops.CutBefore(id));
    uint32_t count = 1;
    const bool is_control = IsControl(planning.graph.tasks[id]);
    if (is_control && planning.control_depth == 0)
      WEFT_RETURN_IF_ERROR(planning.symbols.SetBefore(id));
    if (const auto loops =
            is_control ? FindLoopsSideBySide(planning, tasks.subspan(index)) : std::nullopt) {
      WEFT_RETURN_IF_ERROR(Lower(planning, *loops));
      planning.builder.BeginTask(id, {});
      count = loops->size();
    } else if (const FusedLaunch* fused = planning.fuser.LaunchAt(id)) {
      WEFT_RETURN_IF_ERROR(Lower(planning, *fused));
      count = fused->fusion->count;
    } else {
      const Task& task = planning.graph.tasks[id];
      planning.builder.BeginTask(id, LocksOf(planning, task));
      if (!LowerIfReady(planning, task)) {
        planning.save_follows =
            index + 1 < tasks.size() &&
            std::holds_alternative<SaveTask>(planning.graph.tasks[tasks[index + 1]].work);
        WEFT_RETURN_IF_ERROR(
            std::visit([&](const auto& work) { return Lower(planning, work); }, task.work));
      }
    }
    planning.builder.EndTask();
    for (uint32_t done = 0; planning.request.trace && done < (is_control ? 1 : count); ++done) {
      Trace(planning, tasks[index + done]);
    }
    index += count - 1;
    if (planning.control_depth == 0 && !planning.pieces.AllAreStored()) {
      RetireTemporaries(
          planning, id,
          index + 1 < tasks.size() ? Number(tasks[index + 1]) : planning.graph.tasks.size());
    }
  }
  return absl::OkStatus();
}

absl::Status LowerFrom(Planning& planning, std::span<const TaskId> tasks, ResumePoint start) {
  // A loop or a branch is numbered before its bodies.
  const auto rest = std::ranges::upper_bound(tasks, start.task);
  if (rest == tasks.begin()) return NoSuchPoint();
  const TaskId first = rest[-1];
  if (first == start.task && start.loops == planning.loop_depth)
    return LowerTasks(planning, {rest - 1, tasks.end()});
  WEFT_RETURN_IF_ERROR(LowerRestOf(planning, first, start));
  if (planning.control_depth == 0) {
    RetireTemporaries(planning, first,
                      rest != tasks.end() ? Number(*rest) : planning.graph.tasks.size());
  }
  return LowerTasks(planning, {rest, tasks.end()});
}

absl::Status Lower(Planning& planning, const SaveTask& task) {
  SavedArray saved{task.value.variable};
  const Place place = planning.instances.Residence(planning.place());
  planning.pieces.ForEachUse(
      planning.task(), [&](const PieceUse& use) { saved.pieces.emplace_back(use.piece, place); });
  for (const auto& piece : saved.pieces)
    WEFT_RETURN_IF_ERROR(planning.Read(piece.first, place).status());
  planning.open_save.push_back(std::move(saved));
  if (planning.save_follows) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(CommitUnlessNested(planning));
  planning.builder.Append(instruction::Save{static_cast<uint32_t>(planning.job.saves.size())});
  planning.job.saves.push_back(std::exchange(planning.open_save, {}));
  return absl::OkStatus();
}

absl::Status Lower(Planning& planning, const SignalTask& task) {
  WEFT_RETURN_IF_ERROR(CommitUnlessNested(planning));
  planning.builder.Append(instruction::Signal{task.event});
  return absl::OkStatus();
}

absl::Status Lower(Planning& planning, const AwaitTask& task) {
  WEFT_RETURN_IF_ERROR(CommitUnlessNested(planning));
  if (planning.control_depth == 0)
    planning.job.awaiting_phases.push_back(planning.job.phases.size());
  WEFT_RETURN_IF_ERROR(planning.stops.AddBefore(planning.task_id()));
  planning.builder.Append(instruction::Await{task.event});
  return absl::OkStatus();
}

absl::Status Lower(Planning& planning, const RestartTask& /*task*/) {
  planning.pieces.ForEachUse(planning.task(), [&](const PieceUse& use) {
    planning.partials.Drop(use.piece);
    planning.instances.Restart(use.piece);
  });
  return absl::OkStatus();
}

absl::Status Lower(Planning& /*planning*/, const JoinTask& /*task*/) { return absl::OkStatus(); }

}  // namespace weft
