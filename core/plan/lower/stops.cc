#include "core/plan/lower/stops.h"

#include <algorithm>

#include "core/plan/lower/planning.h"

namespace weft {
namespace {

// Each cut costs a wait for the device and a CUDA graph.
constexpr size_t kMaxCuts = 32;
// This many tasks keep one device busy, even if they could have overlapped with later ones.
constexpr size_t kTasksThatFillADevice = 256;

// The first task after the top-level task at `index` and its bodies.
TaskId EndOf(const Graph& graph, size_t index) {
  return index + 1 < graph.body.size() ? graph.body[index + 1] : graph.tasks.NextId();
}

// For each task of the top level, the length of the longest chain of tasks that ends with it. It is
// 0 for one that uses no data.
std::vector<uint32_t> Levels(const Graph& graph, const PieceTable& pieces) {
  struct Users {
    uint32_t writer = 0;
    uint32_t last = 0;
  };
  IdVector<PieceId, Users> users(pieces.size());
  std::vector<uint32_t> levels(graph.body.size());
  for (size_t index = 0; index < levels.size(); ++index) {
    const auto for_each_use = [&](auto visit) {
      for (uint32_t task = Number(graph.body[index]); task < Number(EndOf(graph, index)); ++task) {
        pieces.ForEachUse(graph.tasks[TaskId{task}], [&](const PieceUse& use) {
          visit(users[use.piece], use.access == Access::kWrite || use.access == Access::kUpdate);
        });
      }
    };
    uint32_t& level = levels[index];
    for_each_use([&](const Users& piece, bool writes) {
      level = std::max(level, 1 + (writes ? piece.last : piece.writer));
    });
    for_each_use([&](Users& piece, bool writes) {
      piece.last = std::max(piece.last, level);
      if (writes) piece.writer = level;
    });
  }
  return levels;
}

bool ContinuesAFusion(const Graph& graph, TaskId task) {
  const auto next = std::ranges::lower_bound(graph.fusions, task, {}, &Fusion::first);
  return next != graph.fusions.begin() && Number(task) < Number(next[-1].first) + next[-1].count;
}

}  // namespace

Stops::Stops(Planning& planning) : planning_(planning) {
  const Graph& graph = planning.graph;
  if (std::ranges::any_of(planning.request.facts, &KernelFacts::variable_group))
    FindVariableUsers();
  if (planning.request.shape.stops_often && !graph.device_launch) ChooseCuts();
}

void Stops::FindVariableUsers() {
  const Graph& graph = planning_.graph;
  for (size_t index = 0; index < graph.body.size(); ++index) {
    for (uint32_t task = Number(graph.body[index]); task < Number(EndOf(graph, index)); ++task) {
      if (VariableGroup(graph.tasks[TaskId{task}], planning_.request.facts) == 0) continue;
      if (variables_end_ == TaskId{}) variables_begin_ = graph.body[index];
      variables_end_ = EndOf(graph, index);
    }
  }
}

// A cut makes all later work wait for all earlier work, so cuts go where the graph waits anyway.
void Stops::ChooseCuts() {
  const Graph& graph = planning_.graph;
  const std::vector<uint32_t> levels = Levels(graph, planning_.pieces);
  std::vector<uint32_t> lowest_from(levels.size() + 1, UINT32_MAX);
  for (size_t index = levels.size(); index-- > 0;)
    lowest_from[index] =
        std::min(lowest_from[index + 1], levels[index] ? levels[index] : UINT32_MAX);
  const bool one_place =
      std::ranges::adjacent_find(planning_.places, std::not_equal_to()) == planning_.places.end();
  uint32_t highest = 0;
  size_t last_cut = 0;
  for (size_t index = 0; index < levels.size(); highest = std::max(highest, levels[index++])) {
    const TaskId id = graph.body[index];
    const auto& work = graph.tasks[id].work;
    const size_t since = index - last_cut;
    const bool is_free =
        lowest_from[index] > highest || (one_place && since >= kTasksThatFillADevice);
    if (!is_free || highest == 0 || levels[index] == 0 || since * kMaxCuts < levels.size() ||
        HoldsAny<RestartTask, SaveTask, EmitTask>(work) || ContinuesAFusion(graph, id)) {
      continue;
    }
    cuts_.push_back(id);
    last_cut = index;
  }
}

absl::Status Stops::AddBefore(TaskId task) {
  WEFT_RETURN_IF_ERROR(planning_.partials.FoldAll());
  const uint32_t instruction = planning_.builder.Next();
  Add(instruction, task, /*after_pass=*/false);
  return Probe(instruction);
}

absl::Status Stops::CutBefore(TaskId task) {
  if (!std::ranges::binary_search(cuts_, task)) return absl::OkStatus();
  planning_.builder.BeginTask(task, {});
  WEFT_RETURN_IF_ERROR(AddBefore(task));
  // A device never follows this jump by itself, so the worker gets a chance to stop.
  planning_.builder.Append(instruction::Jump{planning_.builder.Next() + 1});
  return absl::OkStatus();
}

void Stops::AddAfterPass(TaskId loop, uint32_t head, uint32_t passes) {
  Add(head, loop, /*after_pass=*/true, passes);
}

void Stops::Add(uint32_t instruction, TaskId task, bool after_pass, uint32_t passes) {
  if (planning_.rearrangements > 0) return;
  const bool set = task > variables_begin_ || (task == variables_begin_ && after_pass);
  planning_.builder.plan().stops.push_back({instruction,
                                            {task, planning_.loop_depth},
                                            after_pass,
                                            set && task < variables_end_,
                                            passes});
}

absl::Status Stops::Probe(uint32_t instruction) {
  if (wanted_ != instruction) return absl::OkStatus();
  found_ = planning_.instances.AtStop();
  return absl::CancelledError();
}

absl::Status NoSuchPoint() {
  return absl::DataLossError("the job was suspended at a task that its graph doesn't have");
}

}  // namespace weft
