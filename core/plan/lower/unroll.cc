// Writes out the passes of a loop whose index the device can't supply, as in a grid or a slice.
// Otherwise the worker would have to change and launch each pass by itself.
#include <algorithm>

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

}  // namespace

absl::StatusOr<bool> TryToUnroll(Planning& planning, const RepeatTask& loop, int64_t count) {
  const Graph& graph = planning.graph;
  const TaskId id = planning.task_id();
  const uint32_t depth = planning.loop_depth;
  const auto inside =
      std::span(graph.tasks).subspan(Number(id) + 1, Number(graph.EndOf(id)) - Number(id) - 1);
  const auto needs_worker = [](const Task& task) {
    return HoldsAny<EmitTask, SaveTask, SignalTask, AwaitTask>(task.work);
  };
  if (!planning.MayRearrange(kPassName) || std::ranges::any_of(inside, needs_worker) ||
      std::ranges::none_of(inside,
                           [&](const Task& task) { return NeedsIndex(graph, task, depth); }))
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
