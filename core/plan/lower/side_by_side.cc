#include "core/plan/lower/side_by_side.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/plan/chain_table.h"
#include "core/plan/lower/launches.h"

namespace weft {
namespace {

constexpr std::string_view kPassName = "loops";
// These two bound the time that the search takes.
constexpr size_t kMaxLoops = 1024;
constexpr size_t kMaxTasksBetweenLoops = 256;

// The parts of arrays that some tasks use.
class Uses {
 public:
  explicit Uses(const Planning& planning) : planning_(planning) {}

  bool Conflict(TaskId first, TaskId end) const {
    std::vector<StepId> conflicts;
    ForEachPart(first, end, [&](PieceId piece, const Part& part) {
      const auto found = users_.find(piece);
      if (found != users_.end() && conflicts.empty())
        found->second.AppendConflicts(part, conflicts);
    });
    return !conflicts.empty();
  }

  void Add(TaskId first, TaskId end) {
    ForEachPart(first, end,
                [&](PieceId piece, const Part& part) { users_[piece].Record(part, {}); });
  }

 private:
  void ForEachPart(TaskId first, TaskId end,
                   absl::FunctionRef<void(PieceId, const Part&)> visit) const {
    const Graph& graph = planning_.graph;
    const auto use = [&](const Operand& operand) {
      visit(planning_.pieces.Find(operand.data),
            {{},
             BoxAround(graph.ViewOf(operand), graph.formulas, graph.ShapeOf(operand.data)),
             operand.access != Access::kRead});
    };
    const auto use_slice = [&](const Slice& slice, bool write) {
      const Layout& layout = graph.variables[slice.variable].layout;
      layout.ForEachPiece(slice.box, [&](uint32_t piece) {
        visit(planning_.pieces.Find({slice.variable, piece}),
              {{}, Within(slice.box, layout.PieceBox(piece)), write});
      });
    };
    for (TaskId id = first; id < end; id = TaskId{Number(id) + 1}) {
      const Task& task = graph.tasks[id];
      std::ranges::for_each(task.operands, use);
      std::visit(
          Overloaded{
              [&](const WhileTask& loop) { use({.data = loop.flag, .view = loop.flag_view}); },
              [&](const CopyTask& copy) {
                use_slice(copy.from, false);
                use_slice(copy.to, true);
              },
              [&](const FillTask& fill) { use_slice(fill.target, true); },
              [&](const RestartTask& restart) {
                use_slice(
                    {restart.variable, Box::Whole(graph.variables[restart.variable].layout.shape)},
                    true);
              },
              [](const auto&) {}},
          task.work);
    }
  }

  const Planning& planning_;
  absl::flat_hash_map<PieceId, PartUsers> users_;
};

// Whether nothing but its data gives the task its place in the order.
bool MayMove(const Planning& planning, const Task& task) {
  return task.after.empty() && LocksOf(planning, task).empty() &&
         HoldsAny<ForEachTask, KernelTask, CopyTask, FillTask, CallTask, RestartTask>(task.work);
}

bool IsSmallBatchedLaunch(const Planning& planning, KernelId kernel, const LaunchShape& shape) {
  return shape.grid.Volume() <= kMaxSmallLaunchBlocks && !shape.cooperative &&
         shape.cluster == Dim3{} &&
         shape.block.Volume() <= planning.request.facts[kernel].max_batched_threads;
}

// Whether each step that the task becomes can take a guard.
bool MayBeGuarded(const Planning& planning, TaskId id) {
  const Graph& graph = planning.graph;
  const Task& task = graph.tasks[id];
  const auto needs_other_steps = [&](const Operand& operand) {
    return operand.is_packed ||
           (operand.access == Access::kReduce && !graph.reductions[operand.reduction].fold);
  };
  if (!MayMove(planning, task) || graph.InputsOf(task) != 0 ||
      std::ranges::any_of(task.operands, needs_other_steps))
    return false;
  if (const FusedLaunch* fused = planning.fuser.LaunchAt(id)) {
    if (!IsSmallBatchedLaunch(planning, fused->fusion->kernel,
                              {{fused->blocks}, {kGeneratedBlockThreads}}))
      return false;
  }
  const auto in_either_form = [&](KernelId kernel, const LaunchShape& shape) {
    return IsSmallBatchedLaunch(planning, kernel, shape) &&
           IsSmallBatchedLaunch(planning, graph.kernels[kernel].unchecked.value_or(kernel), shape);
  };
  return std::visit(
      Overloaded{
          [&](const ForEachTask& work) {
            return in_either_form(work.kernel,
                                  {{ForEachBlocks(graph, task)}, {kGeneratedBlockThreads}});
          },
          [&](const KernelTask& work) { return in_either_form(work.kernel, work.shape); },
          [](const FillTask& fill) { return std::holds_alternative<std::string>(fill.value); },
          [](const CallTask&) { return false; }, [](const auto&) { return true; }},
      task.work);
}

bool MayJoin(const Planning& planning, TaskId id, TaskId leader) {
  const Graph& graph = planning.graph;
  const auto* loop = std::get_if<WhileTask>(&graph.tasks[id].work);
  if (loop == nullptr) return false;
  const auto& first = std::get<WhileTask>(graph.tasks[leader].work);
  const Place place = planning.places[leader];
  // Minus zero has a bit set.
  return !IsReal(graph.variables[loop->flag.variable].layout.type.dtype) &&
         graph.InputsOf(graph.tasks[id]) == 0 && graph.tasks[id].after.empty() &&
         loop->limit == first.limit && loop->stop_at_limit == first.stop_at_limit &&
         place != Place::kHost && planning.places[id] == place &&
         std::ranges::all_of(loop->body, [&](TaskId inner) {
           return planning.places[inner] == place && MayBeGuarded(planning, inner);
         });
}

// Whether a task, or all that a loop has, can change places with others.
bool MayMoveWhole(const Planning& planning, TaskId first, TaskId end) {
  return std::ranges::all_of(
      std::span(planning.graph.tasks).subspan(Number(first), Number(end) - Number(first)),
      [&](const Task& task) {
        return MayMove(planning, task) ||
               (task.after.empty() && HoldsAny<RepeatTask, WhileTask>(task.work));
      });
}

}  // namespace

std::optional<SideBySide> FindLoopsSideBySide(Planning& planning, std::span<const TaskId> tasks) {
  if (tasks.size() < 2 || !planning.MayRearrange(kPassName) ||
      !MayJoin(planning, tasks[0], tasks[0]))
    return std::nullopt;
  SideBySide found;
  Uses waiting(planning);  // Of the loops, and of the tasks that go after them.
  size_t before = 0;
  size_t after = 0;
  for (size_t index = 0, last = 0; index < tasks.size() && index - last <= kMaxTasksBetweenLoops &&
                                   found.loops.size() < kMaxLoops;) {
    const TaskId id = tasks[index];
    const FusedLaunch* fused = planning.fuser.LaunchAt(id);
    const auto unit = tasks.subspan(index, fused != nullptr ? fused->fusion->count : 1);
    const TaskId end = planning.graph.EndOf(unit.back());
    if (!MayMoveWhole(planning, id, end)) break;
    const bool must_wait = waiting.Conflict(id, end);
    const bool joins = !must_wait && MayJoin(planning, id, tasks[0]);
    std::vector<TaskId>& list = joins ? found.loops : must_wait ? found.after : found.before;
    list.insert(list.end(), unit.begin(), unit.end());
    if (joins || must_wait) waiting.Add(id, end);
    index += unit.size();
    if (joins)
      std::tie(last, before, after) = std::tuple(index, found.before.size(), found.after.size());
  }
  if (found.loops.size() < 2) return std::nullopt;
  found.before.resize(before);
  found.after.resize(after);
  return found;
}

absl::Status Lower(Planning& planning, const SideBySide& stretch) {
  planning.Note(kPassName, absl::StrCat(planning.graph.NumberedTask(stretch.loops[0]), ": ",
                                        stretch.loops.size(), " loops run side by side"));
  const Rearrangement rearranged(planning);
  WEFT_RETURN_IF_ERROR(LowerTasks(planning, stretch.before));
  WEFT_RETURN_IF_ERROR(LowerAsOneLoop(planning, stretch.loops));
  return LowerTasks(planning, stretch.after);
}

}  // namespace weft
