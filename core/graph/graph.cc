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
    std::visit(Overloaded{[&](const IfTask& branch) {
                            AppendTasks(graph, branch.then_body, depth + 1, text);
                            absl::StrAppend(&text, indent, "else\n");
                            AppendTasks(graph, branch.else_body, depth + 1, text);
                          },
                          [&](const auto& work) {
                            if constexpr (requires { work.body; }) {
                              AppendTasks(graph, work.body, depth + 1, text);
                            }
                          }},
               task.work);
  }
}

}  // namespace

std::string Graph::TaskLabel(TaskId id) const {
  const Task& task = tasks[id];
  return task.name.empty() ? absl::StrCat("the ", KindName(task), " task")
                           : absl::StrCat("task \"", task.name, "\"");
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

std::string ToText(const Graph& graph) {
  std::string text;
  for (const Variable& variable : graph.variables) {
    absl::StrAppend(&text, variable.name, ": ", variable.layout.Name(), "\n");
  }
  AppendTasks(graph, graph.body, 0, text);
  return text;
}

}  // namespace weft
