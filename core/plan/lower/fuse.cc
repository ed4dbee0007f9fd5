#include "core/plan/lower/fuse.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/graph/fusion.h"
#include "core/plan/lower/launches.h"
#include "core/plan/lower/planning.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

constexpr std::string_view kPassName = "fuse";

const FusedKernel& CodeOf(const Graph& graph, const Fusion& fusion) {
  return std::get<FusedKernel>(graph.kernels[fusion.kernel].code);
}

TaskId TaskOf(const Fusion& fusion, size_t member) {
  return static_cast<TaskId>(Number(fusion.first) + member);
}

std::string TasksOf(const Graph& graph, const Fusion& fusion) {
  if (fusion.count == 1) return graph.NumberedTask(fusion.first);
  return absl::StrCat(graph.NumberedTask(fusion.first), fusion.count == 2 ? " and " : " to ",
                      graph.NumberedTask(TaskOf(fusion, fusion.count - 1)));
}

}  // namespace

std::vector<uint32_t> NamedOperands(const ForEachTask& task) {
  std::vector<uint32_t> operands;
  for (const Relocation& relocation : task.arguments.relocations) {
    if (relocation.kind == Relocation::Kind::kOperand) operands.push_back(relocation.index);
  }
  return operands;
}

absl::Status Fuser::Decide() {
  const Graph& graph = planning_.graph;
  const PieceTable& pieces = planning_.pieces;
  const JobShape& shape = planning_.request.shape;
  if (std::ranges::contains(shape.disabled_passes, kPassName)) return absl::OkStatus();
  for (size_t at = 0; planning_.request.trace && at < graph.fusion_barriers.size(); ++at) {
    Note(absl::StrCat(graph.NumberedTask(graph.fusion_barriers[at].task),
                      " joins no earlier task: ",
                      graph.fusion_barrier_reasons[graph.fusion_barriers[at].reason]));
  }
  if (graph.fusions.empty()) return absl::OkStatus();
  if (shape.check || planning_.instances.staged()) {
    Note(shape.check ? "nothing is fused, since each task is checked by itself"
                     : "nothing is fused, since the job's data does not fit on the device at once");
    return absl::OkStatus();
  }

  accumulating_.resize(pieces.size(), 0);
  for (PieceId piece{}; Number(piece) < pieces.size(); piece = vanishes_.NextId()) {
    vanishes_.push_back(pieces.IsStored(piece) ? 0 : 1);
  }
  for (const VariableId output : shape.outputs) {
    pieces.ForEachPiece(output, [&](PieceId piece) { vanishes_[piece] = 0; });
  }
  auto fusion = graph.fusions.begin();
  uint32_t fused_until = 0;
  for (uint32_t number = 0; number < graph.tasks.size(); ++number) {
    const TaskId id{number};
    if (fusion != graph.fusions.end() && fusion->first == id) {
      const bool nested = !std::ranges::binary_search(graph.body, id);
      // Another release of Weft, which fused differently, may have suspended the job within this
      // fusion.
      const bool split = shape.start && id < shape.start->task &&
                         shape.start->task < TaskOf(*fusion, fusion->count);
      if (std::optional<FusedLaunch> launch = split ? std::nullopt : Shape(*fusion, nested)) {
        KeepWhatNeedsMemory(*launch);
        launches_[id] = *std::move(launch);
        fused_until = number + fusion->count;
      }
      ++fusion;
    }
    pieces.ForEachUse(graph.tasks[id], [&](const PieceUse& use) {
      if (number >= fused_until && !use.restart) vanishes_[use.piece] = 0;
      accumulating_[use.piece] = use.access == Access::kReduce ? 1 : 0;
    });
  }
  for (size_t at = 0; planning_.request.trace && at < graph.fusions.size(); ++at) {
    if (const FusedLaunch* launch = LaunchAt(graph.fusions[at].first)) Explain(*launch);
  }

  // A launch leaves its counter at 0, so the counters are cleared only once in a job.
  for (auto& [place, tickets] : tickets_) {
    const Instances::Temporary memory{tickets.count * sizeof(uint32_t), "block counters"};
    WEFT_ASSIGN_OR_RETURN(const auto taken, planning_.instances.Acquire(place, {}, {&memory, 1}));
    tickets.buffer = taken[0];
    planning_.builder.AddSupport(
        WholeFill(planning_.builder.plan(), taken[0], {std::string(sizeof(uint32_t), '\0')}));
  }
  return absl::OkStatus();
}

const FusedLaunch* Fuser::LaunchAt(TaskId task) const {
  const auto found = launches_.find(task);
  return found == launches_.end() ? nullptr : &found->second;
}

void Fuser::FindUses(const Fusion& fusion) {
  uses_.clear();
  for (uint32_t member = 0; member < fusion.count; ++member) {
    const TaskId id = TaskOf(fusion, member);
    const auto add = [&](const Operand& operand) {
      const PieceId piece = planning_.pieces.Find(operand.data);
      if (planning_.pieces[piece].bytes == 0) return;
      uses_.push_back({piece, operand.data, operand.access, operand.reset, id,
                       member >= CodeOf(planning_.graph, fusion).loops.size()});
    };
    const Task& task = planning_.graph.tasks[id];
    for (const Operand& operand : task.operands) add(operand);
    if (const auto* copy = std::get_if<CopyTask>(&task.work)) {
      add({{copy->from.variable}, Access::kRead});
      add({{copy->to.variable}, Access::kWrite});
    }
  }
}

std::optional<std::string> Fuser::Objection(const Fusion& fusion) const {
  const Graph& graph = planning_.graph;
  if (RunsNothing(graph.tasks[fusion.first])) return "the range is empty";
  for (size_t loop = 0; loop < CodeOf(graph, fusion).loops.size(); ++loop) {
    if (LeavesItsArrays(TaskOf(fusion, loop))) return "the range goes beyond an array";
  }
  for (const Use& change : uses_) {
    for (const Use& other : uses_) {
      if (change.access != Access::kRead && other.piece == change.piece &&
          other.name != change.name) {
        return absl::StrCat("\"", graph.PieceName(change.name), "\" and \"",
                            graph.PieceName(other.name), "\" are bound to the same data");
      }
    }
  }
  return std::nullopt;
}

// Whether the loop's range exceeds one of its arrays. A fused kernel loads each index's own
// elements before the body can test the index.
bool Fuser::LeavesItsArrays(TaskId loop) const {
  const auto& work = std::get<ForEachTask>(planning_.graph.tasks[loop].work);
  const auto& code = std::get<ForEachKernel>(planning_.graph.kernels[work.kernel].code);
  const auto word_at = [&](size_t word) {
    int64_t value = 0;
    std::memcpy(&value, &work.arguments.bytes[word * kArgumentAlignment], sizeof value);
    return value;
  };
  size_t word = size_t{2} * code.rank;
  for (const BodyName& name : code.names) {
    for (size_t d = 0; name.reach != BodyName::Reach::kAnywhere && d < code.rank; ++d) {
      const int64_t begin = word_at(2 * d);
      if (begin < 0 || word_at(2 * d + 1) > word_at(word + 1 + d) - begin) return true;
    }
    word += WordsOf(name);
  }
  return false;
}

std::optional<FusedLaunch> Fuser::Shape(const Fusion& fusion, bool repeats) {
  const Graph& graph = planning_.graph;
  FindUses(fusion);
  if (const std::optional<std::string> objection = Objection(fusion)) {
    Note(absl::StrCat(TasksOf(graph, fusion), ": not fused, since ", *objection));
    return std::nullopt;
  }
  FusedLaunch launch{.fusion = &fusion, .place = planning_.places[fusion.first]};
  // Reducing loops agree on the number of blocks, and the other loops can take any number.
  bool reduces = false;
  for (size_t loop = 0; loop < CodeOf(graph, fusion).loops.size() && !reduces; ++loop) {
    const Task& task = graph.tasks[TaskOf(fusion, loop)];
    launch.blocks = ForEachBlocks(graph, task);
    reduces = std::ranges::contains(task.operands, Access::kReduce, &Operand::access);
  }

  const auto loop_uses =
      std::span(uses_).first(std::ranges::find(uses_, true, &Use::in_tail) - uses_.begin());
  const bool tail_waits =
      std::ranges::any_of(loop_uses, [&](const Use& use) { return TailMeets(use); });
  // For a launch that runs once, clearing a counter costs as much as the fold that it would save.
  const bool folds_are_cheap = repeats || tail_waits || launch.blocks == 1;
  for (const Use& use : loop_uses) {
    if (use.access == Access::kReduce && graph.variables[use.name.variable].layout.shape.empty() &&
        (TailMeets(use) || (folds_are_cheap && !SharesItsFold(use)))) {
      launch.folded.push_back(use.piece);
    }
  }
  if (fusion.count == 1 && launch.folded.empty()) return std::nullopt;
  if (launch.blocks > 1 && (tail_waits || !launch.folded.empty())) {
    launch.ticket = tickets_[launch.place].count++;
  }
  return launch;
}

bool Fuser::TailMeets(const Use& use) const {
  return std::ranges::any_of(uses_, [&](const Use& later) {
    return later.in_tail && later.piece == use.piece &&
           (later.access != Access::kRead || use.access != Access::kRead);
  });
}

// Tasks that reduce into the same data run side by side, and would not if each folded for itself.
bool Fuser::SharesItsFold(const Use& reduction) const {
  if (accumulating_[reduction.piece] != 0 && !reduction.reset) return true;
  const uint32_t next = planning_.future.NextUse(reduction.piece, Number(reduction.task));
  return next < planning_.graph.tasks.size() &&
         std::ranges::any_of(
             planning_.graph.tasks[TaskId{next}].operands,
             [&](const Operand& use) {
               return use.access == Access::kReduce && !use.reset &&
                      planning_.pieces.Find(use.data) == reduction.piece;
             });
}

// A launch can do without an array's memory if it overwrites it first and keeps it in registers.
void Fuser::KeepWhatNeedsMemory(const FusedLaunch& launch) {
  const FusedKernel& code = CodeOf(planning_.graph, *launch.fusion);
  for (size_t loop = 0; loop < code.loops.size(); ++loop) {
    const Task& task = planning_.graph.tasks[TaskOf(*launch.fusion, loop)];
    const std::vector<uint32_t> operands = NamedOperands(std::get<ForEachTask>(task.work));
    for (size_t at = 0; at < operands.size(); ++at) {
      if (code.loops[loop].code.names[at].reach == BodyName::Reach::kAnywhere) {
        vanishes_[planning_.pieces.Find(task.operands[operands[at]].data)] = 0;
      }
    }
  }
  for (const Use& use : uses_) {
    const Use& first = *std::ranges::find(uses_, use.piece, &Use::piece);
    if (use.in_tail || first.access != Access::kWrite) vanishes_[use.piece] = 0;
  }
}

void Fuser::Note(std::string text) { planning_.Note(kPassName, std::move(text)); }

void Fuser::Explain(const FusedLaunch& launch) {
  FindUses(*launch.fusion);
  std::vector<PieceId> vanished;
  for (const Use& use : uses_) {
    if (Vanishes(use.piece) && !std::ranges::contains(vanished, use.piece)) {
      vanished.push_back(use.piece);
    }
  }
  const auto list = [&](std::string_view heading, const std::vector<PieceId>& pieces) {
    if (pieces.empty()) return std::string();
    return absl::StrCat(heading, absl::StrJoin(pieces, ", ", [&](std::string* out, PieceId piece) {
                          absl::StrAppend(out, "\"", planning_.pieces.Name(piece), "\"");
                        }));
  };
  Note(absl::StrCat(TasksOf(planning_.graph, *launch.fusion), ": one launch",
                    list(", which also folds ", launch.folded),
                    list("; never stored: ", vanished)));
}

}  // namespace weft
