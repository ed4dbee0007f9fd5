// Writes out the passes of a loop whose index the device can't supply, as in a grid or a slice.
// Otherwise the worker would have to change and launch each pass by itself. In a specialised plan,
// passes are also written out so that their launches can merge.
#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "core/plan/lower/planning.h"

namespace weft {
namespace {

constexpr std::string_view kPassName = "unroll";
// This bounds the time to build a job's CUDA graphs.
constexpr uint64_t kMaxUnrolledTasks = 1 << 14;
// A job can be cancelled between two blocks.
constexpr uint64_t kTasksOfABlock = 512;

bool NeedsIndex(const Graph& graph, const Task& task, uint32_t depth) {
  const TaskArguments* arguments = ArgumentsOf(task);
  if (const auto* capture = std::get_if<CaptureTask>(&task.work)) arguments = &capture->arguments;
  const auto is_index = [&](const Relocation& one) {
    return one.kind == Relocation::Kind::kLoopValue && one.index == depth;
  };
  return (graph.InputsOf(task) >> depth & 1) != 0 ||
         (arguments != nullptr && std::ranges::any_of(arguments->relocations, is_index));
}

// Whether the passes of the loop may merge, if they are written out.
bool MayMerge(const Planning& planning, const RepeatTask& loop) {
  const auto is_plain_work = [&](TaskId id) {
    const Task& task = planning.graph.tasks[id];
    return HoldsAny<ForEachTask, KernelTask, CopyTask, FillTask>(task.work) &&
           !std::ranges::contains(task.operands, Access::kReduce, &Operand::access);
  };
  return planning.request.tuning && planning.MayRearrange(kPassName) && !loop.body.empty() &&
         std::ranges::all_of(loop.body, is_plain_work);
}

}  // namespace

int64_t PassesOfABody(const Planning& planning, const RepeatTask& loop, int64_t count) {
  // A loop gives way to other jobs only between two bodies.
  constexpr double kMicrosecondsOfABody = 2500;
  const auto reads_index = [&](TaskId id) {
    const Task& task = planning.graph.tasks[id];
    const auto is_index = [](const Relocation& one) {
      return one.kind == Relocation::Kind::kLoopIndex;
    };
    return NeedsIndex(planning.graph, task, planning.loop_depth) ||
           (ArgumentsOf(task) != nullptr &&
            std::ranges::any_of(ArgumentsOf(task)->relocations, is_index));
  };
  if (!MayMerge(planning, loop) || std::ranges::any_of(loop.body, reads_index)) return 1;
  const double of_a_pass = planning.request.tuning->plain_microseconds / static_cast<double>(count);
  const double most =
      std::min<double>(kMicrosecondsOfABody / std::max(of_a_pass, 1.0),
                       std::min<uint64_t>(count, kTasksOfABlock / loop.body.size()));
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(most, 1.0))));
}

absl::StatusOr<bool> TryToUnroll(Planning& planning, const RepeatTask& loop, int64_t count) {
  const Graph& graph = planning.graph;
  const TaskId id = planning.task_id();
  const uint32_t depth = planning.loop_depth;
  const auto inside =
      std::span(graph.tasks).subspan(Number(id) + 1, Number(graph.EndOf(id)) - Number(id) - 1);
  const auto needs_worker = [](const Task& task) {
    return HoldsAny<EmitTask, SaveTask, SignalTask, AwaitTask>(task.work);
  };
  const auto needs_index = [&](const Task& task) { return NeedsIndex(graph, task, depth); };
  // A job that is longer than this keeps its loops, since it can be suspended only between passes.
  constexpr double kShortJobMicroseconds = 1e6;
  const bool merges = MayMerge(planning, loop) &&
                      planning.request.tuning->plain_microseconds < kShortJobMicroseconds &&
                      (depth == 0 || count * inside.size() <= kTasksOfABlock);
  if (!planning.MayRearrange(kPassName) || std::ranges::any_of(inside, needs_worker) ||
      (!merges && std::ranges::none_of(inside, needs_index)))
    return false;
  if (static_cast<uint64_t>(count) >
      (kMaxUnrolledTasks - planning.unrolled_tasks) / inside.size()) {
    planning.Note(kPassName,
                  absl::StrCat(graph.NumberedTask(id), " has too many passes to write out"));
    return false;
  }
  planning.unrolled_tasks += count * inside.size();
  if (depth == 0)
    planning.Note(kPassName,
                  absl::StrCat(graph.NumberedTask(id), ": wrote out ", count, " passes"));

  // The loop's own `after` and `path` need the order that a block gives.
  const bool is_ordered = planning.builder.OrdersTasks();
  if (is_ordered) planning.builder.Next();
  const Rearrangement rearranged(planning);
  ++planning.loop_depth;
  for (int64_t pass = 0; pass < count; ++pass) {
    planning.late.SetIndex(depth, pass);
    WEFT_RETURN_IF_ERROR(LowerTasks(planning, loop.body));
    if (is_ordered || planning.builder.steps_in_block() >= kTasksOfABlock) planning.builder.Next();
  }
  planning.late.SetIndex(depth, std::nullopt);
  --planning.loop_depth;
  return true;
}

}  // namespace weft
