#include "core/graph/graph.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft {
namespace {

std::string_view KindName(const Task& task) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"for_each", "kernel", "capture", "copy", "fill", "call", "graph", "repeat", "while", "if",
       "emit", "save", "signal", "await", "graph"});
  static_assert(kNames.size() == std::variant_size_v<decltype(task.work)>);
  const auto* call = std::get_if<CallTask>(&task.work);
  if (call != nullptr && (call->spec.name == "copy" || call->spec.name == "fill"))
    return call->spec.name;
  return kNames[task.work.index()];
}

void AppendTasks(const Graph& graph, const std::vector<TaskId>& tasks, size_t depth,
                 std::string& text) {
  static constexpr auto kAccesses =
      std::to_array<std::string_view>({"read", "write", "update", "reduce"});
  const std::string indent(2 * depth, ' ');
  for (const TaskId id : tasks) {
    const Task& task = graph.tasks[id];
    absl::StrAppend(&text, indent, Number(id), ": ", KindName(task));
    if (!task.name.empty()) absl::StrAppend(&text, " \"", task.name, "\"");
    if (task.place) absl::StrAppend(&text, " at ", PlaceName(*task.place));
    ForEachUse(task, [&](VariableId variable, Access access) {
      absl::StrAppend(&text, " ", kAccesses[Number(access)], "(", graph.variables[variable].name,
                      ")");
    });
    for (const TaskId earlier : task.after) absl::StrAppend(&text, " after(", Number(earlier), ")");
    text += '\n';
    const auto* branch = std::get_if<IfTask>(&task.work);
    ForEachBody(task, [&](const std::vector<TaskId>& body) {
      if (branch != nullptr && &body == &branch->else_body)
        absl::StrAppend(&text, indent, "else\n");
      AppendTasks(graph, body, depth + 1, text);
    });
  }
}

}  // namespace

std::string Graph::TaskLabel(TaskId id) const {
  const Task& task = tasks[id];
  return task.name.empty() ? absl::StrCat("the ", KindName(task), " task")
                           : absl::StrCat("task \"", task.name, "\"");
}

std::string Graph::NumberedTask(TaskId id) const {
  const std::string& name = tasks[id].name;
  return absl::StrCat("task ", Number(id), name.empty() ? "" : " \"" + name + "\"");
}

ErrorDetails Graph::DetailsAt(TaskId id) const {
  const Task& task = tasks[id];
  return {.location = {files[task.file], task.line}, .task = task.name};
}

std::string Graph::PieceName(PieceRef piece) const {
  const Variable& variable = variables[piece.variable];
  if (variable.layout.tile.empty()) return variable.name;
  return absl::StrCat(variable.name, ".tile(",
                      absl::StrJoin(variable.layout.TileIndex(piece.piece), ", "), ")");
}

std::string Graph::OperandName(const Operand& operand) const {
  const std::string name = PieceName(operand.data);
  if (operand.view == ViewId{}) return name;
  const std::optional<Box> box = AsBox(views[operand.view], formulas, ShapeOf(operand.data));
  if (!box) return name + "[...]";
  std::vector<std::string> ranges;
  for (size_t d = 0; d < box->begin.size(); ++d)
    ranges.push_back(absl::StrCat(box->begin[d], ":", box->begin[d] + box->extents[d]));
  return absl::StrCat(name, "[", absl::StrJoin(ranges, ", "), "]");
}

TaskId Graph::EndOf(TaskId id) const {
  TaskId end{Number(id) + 1};
  ForEachBody(tasks[id], [&](const std::vector<TaskId>& inner) {
    if (!inner.empty()) end = EndOf(inner.back());
  });
  return end;
}

uint64_t Graph::InputsOf(const Task& task) const {
  uint64_t inputs = 0;
  const auto add = [&](std::span<const Term> terms) {
    for (const Term term : terms) inputs |= formulas.InputsOf(term);
  };
  const auto add_view = [&](ViewId id) {
    add({&views[id].offset, 1});
    add(views[id].shape);
  };
  for (const Operand& operand : task.operands) add_view(operand.view);
  if (const TaskArguments* arguments = ArgumentsOf(task)) {
    for (const Relocation& one : arguments->relocations) {
      if (one.kind == Relocation::Kind::kFormula)
        inputs |= formulas.nodes[FormulaId{one.index}].inputs;
    }
  }
  std::visit(Overloaded{[&](const KernelTask& work) { add(term_lists[work.grid]); },
                        [&](const CallTask& work) { add(term_lists[work.extents]); },
                        [&](const WhileTask& loop) { add_view(loop.flag_view); },
                        [&](const IfTask& branch) { add_view(branch.flag_view); },
                        [&](const RepeatTask& loop) {
                          if (const auto* count = std::get_if<FormulaId>(&loop.count))
                            inputs |= formulas.nodes[*count].inputs;
                        },
                        [](const auto&) {}},
             task.work);
  return inputs;
}

Extents Graph::ShapeOf(PieceRef piece) const {
  return variables[piece.variable].layout.PieceShape(piece.piece);
}

View Graph::ViewOf(const Operand& operand) const {
  return operand.view == ViewId{} ? View::Whole(ShapeOf(operand.data)) : views[operand.view];
}

bool Graph::IsWhole(const Operand& operand) const {
  const View& view = views[operand.view];
  return operand.view == ViewId{} ||
         (view.has_known_shape() &&
          ElementCount(MostOf(formulas, view.shape)) == ElementCount(ShapeOf(operand.data)));
}

bool Graph::MayMeet(const Operand& a, const Operand& b) const {
  return a.data == b.data && weft::MayMeet(ViewOf(a), ViewOf(b), formulas, ShapeOf(a.data));
}

void ForEachUse(const Task& task, absl::FunctionRef<void(VariableId, Access)> visit) {
  for (const Operand& operand : task.operands) visit(operand.data.variable, operand.access);
  std::visit(Overloaded{[&](const CopyTask& copy) {
                          visit(copy.from.variable, Access::kRead);
                          visit(copy.to.variable, Access::kUpdate);
                        },
                        [&](const FillTask& fill) { visit(fill.target.variable, Access::kUpdate); },
                        [&](const WhileTask& loop) { visit(loop.flag.variable, Access::kRead); },
                        [&](const IfTask& branch) { visit(branch.flag.variable, Access::kRead); },
                        [&](const EmitTask& emit) { visit(emit.value.variable, Access::kRead); },
                        [&](const SaveTask& save) { visit(save.value.variable, Access::kRead); },
                        [](const auto&) {}},
             task.work);
}

void ForEachImpliedOperand(const Graph& graph, const Task& task,
                           absl::FunctionRef<void(const Operand&)> visit) {
  const auto read = [&](const Slice& slice) {
    graph.variables[slice.variable].layout.ForEachPiece(
        slice.box, [&](uint32_t piece) { visit({{slice.variable, piece}, Access::kRead}); });
  };
  const auto write = [&](const Slice& slice) {
    const Layout& layout = graph.variables[slice.variable].layout;
    layout.ForEachPiece(slice.box, [&](uint32_t piece) {
      const Box whole = layout.PieceBox(piece);
      const bool covered = Intersect(whole, slice.box) == whole;
      visit({{slice.variable, piece}, covered ? Access::kWrite : Access::kUpdate});
    });
  };
  std::visit(Overloaded{[&](const CopyTask& copy) {
                          read(copy.from);
                          write(copy.to);
                        },
                        [&](const FillTask& fill) { write(fill.target); },
                        [&](const EmitTask& emit) {
                          if (!emit.is_view) read(emit.value);
                        },
                        [&](const SaveTask& save) { read(save.value); },
                        [&](const WhileTask& loop) { visit({loop.flag}); },
                        [&](const IfTask& branch) { visit({branch.flag}); }, [](const auto&) {}},
             task.work);
}

void ForEachBody(const Task& task, absl::FunctionRef<void(const std::vector<TaskId>&)> visit) {
  std::visit(Overloaded{[&](const RepeatTask& loop) { visit(loop.body); },
                        [&](const WhileTask& loop) { visit(loop.body); },
                        [&](const IfTask& branch) {
                          visit(branch.then_body);
                          visit(branch.else_body);
                        },
                        [](const auto&) {}},
             task.work);
}

std::string ToText(const Graph& graph) {
  std::string text;
  for (const Variable& variable : graph.variables) {
    absl::StrAppend(&text, variable.name, ": ", variable.layout.Name(), "\n");
  }
  AppendTasks(graph, graph.body, 0, text);
  return text;
}

const TaskArguments* ArgumentsOf(const Task& task) {
  if (const auto* loop = std::get_if<ForEachTask>(&task.work)) return &loop->arguments;
  const auto* kernel = std::get_if<KernelTask>(&task.work);
  return kernel == nullptr ? nullptr : &kernel->arguments;
}

KernelId KernelOf(const Task& task) {
  const auto* loop = std::get_if<ForEachTask>(&task.work);
  return loop != nullptr ? loop->kernel : std::get<KernelTask>(task.work).kernel;
}

absl::Status ForEachTaskInLoops(const Graph& graph,
                                absl::FunctionRef<absl::Status(TaskId, LoopCounts)> visit) {
  std::vector<LoopCount> counts;
  absl::Status status;
  const auto walk = [&](const auto& self, const std::vector<TaskId>& body) -> void {
    for (auto id = body.begin(); id != body.end() && status.ok(); ++id) {
      const Task& task = graph.tasks[*id];
      status = visit(*id, counts);
      if (!IsControl(task)) continue;
      const size_t depth = counts.size();
      if (const auto* loop = std::get_if<RepeatTask>(&task.work)) counts.push_back(loop->count);
      if (const auto* loop = std::get_if<WhileTask>(&task.work)) counts.emplace_back(loop->limit);
      ForEachBody(task, [&](const std::vector<TaskId>& inner) { self(self, inner); });
      counts.resize(depth);
    }
  };
  walk(walk, graph.body);
  return status;
}

}  // namespace weft
