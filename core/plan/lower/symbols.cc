#include "core/plan/lower/symbols.h"

#include <algorithm>

#include "core/plan/lower/planning.h"

namespace weft {
namespace {

// A __device__ variable may be changed by any kernel, and so has to be set each time.
bool AllAreConstant(const PlanRequest& request) {
  for (KernelId id{}; id < request.graph.kernels.NextId(); id = KernelId{Number(id) + 1}) {
    // An unchecked form has no summary of its own, and no variables.
    if (id >= request.facts.NextId() || request.facts[id].variable_group == 0) continue;
    if (id >= request.graph.summaries.NextId() || request.graph.summaries[id].empty() ||
        std::ranges::any_of(request.graph.summaries[id], [](const Summary& summary) {
          return summary.is_opaque || summary.may_change_variables;
        }))
      return false;
  }
  return true;
}

}  // namespace

Symbols::Symbols(Planning& planning) : planning_(planning) {
  const Graph& graph = planning.graph;
  const auto sets_symbols = [](const Kernel& kernel) {
    const auto* global = std::get_if<GlobalKernel>(&kernel.code);
    return global != nullptr && !global->symbols.empty();
  };
  if (std::ranges::none_of(graph.kernels, sets_symbols) || !AllAreConstant(planning.request))
    return;
  IdVector<PieceId, std::optional<TaskId>> last_writers(planning.pieces.size());
  for (TaskId id{}; id < graph.tasks.NextId(); id = TaskId{Number(id) + 1}) {
    Survey(id, std::ranges::upper_bound(graph.body, id)[-1]);
    planning.pieces.ForEachUse(graph.tasks[id], [&](const PieceUse& use) {
      if (use.access != Access::kRead) last_writers[use.piece] = id;
    });
  }
  for (auto& [name, variable] : variables_)
    variable.is_settled &= last_writers[variable.source] < variable.top;
}

Symbols::Name Symbols::NameOf(TaskId task, uint32_t symbol) const {
  const KernelId kernel = KernelOf(planning_.graph.tasks[task]);
  return {planning_.request.facts[kernel].variable_group,
          std::get<GlobalKernel>(planning_.graph.kernels[kernel].code).symbols[symbol].name,
          planning_.places[task]};
}

void Symbols::Survey(TaskId id, TaskId top) {
  const Task& task = planning_.graph.tasks[id];
  const auto* work = std::get_if<KernelTask>(&task.work);
  for (uint32_t symbol = 0; work != nullptr && symbol < work->symbol_operands.size(); ++symbol) {
    const Operand& operand = task.operands[work->symbol_operands[symbol]];
    const PieceId source = planning_.pieces.Find(operand.data);
    Variable& variable =
        variables_.try_emplace(NameOf(id, symbol), id, symbol, top, source).first->second;
    variable.is_settled &= source == variable.source && operand.view == ViewId{} &&
                           !RunsNothing(task) && planning_.pieces[source].bytes > 0;
  }
}

bool Symbols::MustSet(TaskId task, uint32_t symbol) {
  if (variables_.empty()) return true;
  Variable& variable = variables_.at(NameOf(task, symbol));
  if (variable.is_set) return false;
  variable.is_set = variable.is_settled && planning_.control_depth == 0;
  return true;
}

// No task may be able to see the variable earlier than it would have been set.
bool Symbols::MayHoist(const Name& name, const Variable& variable) const {
  const Graph& graph = planning_.graph;
  bool is_sure = true;  // Of reaching the first task that sets it.
  for (TaskId id = variable.top; id < graph.tasks.NextId(); id = TaskId{Number(id) + 1}) {
    const Task& task = graph.tasks[id];
    if (id == variable.first && is_sure) return true;
    const auto* repeat = std::get_if<RepeatTask>(&task.work);
    const auto* count = repeat == nullptr ? nullptr : std::get_if<int64_t>(&repeat->count);
    is_sure &= !IsControl(task) || (count != nullptr && *count > 0);
    if (VariableGroup(task, planning_.request.facts) != std::get<0>(name)) continue;
    const auto* global = std::get_if<GlobalKernel>(&graph.kernels[KernelOf(task)].code);
    if (global == nullptr ||
        !std::ranges::contains(global->symbols, std::get<1>(name), &SymbolUse::name))
      return false;
  }
  return true;
}

absl::Status Symbols::SetBefore(TaskId loop) {
  for (auto& [name, variable] : variables_) {
    if (variable.top != loop || !variable.is_settled || !MayHoist(name, variable)) continue;
    const Place place = std::get<Place>(name);
    WEFT_RETURN_IF_ERROR(planning_.partials.Fold(variable.source, place));
    if (planning_.instances.ValueOf(variable.source) != Instances::Value::kSome) continue;
    WEFT_ASSIGN_OR_RETURN(const BufferId from, planning_.Read(variable.source, place));
    const Task& first = planning_.graph.tasks[variable.first];
    planning_.builder.BeginTask(variable.first, LocksOf(planning_, first));
    planning_.builder.AddWork({SymbolStep{KernelOf(first), variable.symbol, from}, place});
    planning_.builder.EndTask();
    variable.is_set = true;
  }
  return absl::OkStatus();
}

}  // namespace weft
