#include "core/plan/pieces.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "core/memory/heap_budget.h"
#include "core/memory/range_allocator.h"

namespace weft {
namespace {

constexpr uint32_t kUnassigned = std::numeric_limits<uint32_t>::max();
// About what the planner's tables take for each piece, which it makes before its first step.
constexpr uint64_t kPlanningBytesOfAPiece = 256;

IdVector<VariableId, char> ChangedVariables(const Graph& graph, const JobShape& shape) {
  IdVector<VariableId, char> changed(graph.variables.size(), 0);
  for (const VariableId input : shape.inputs) changed[input] = 1;
  for (const Task& task : graph.tasks) {
    ForEachUse(task, [&](VariableId variable, Access access) {
      if (access != Access::kRead) changed[variable] = 1;
    });
  }
  return changed;
}

}  // namespace

std::vector<uint64_t> TransferOffsets(const Graph& graph, const JobShape& shape) {
  std::vector<uint64_t> offsets = {0};
  for (const auto* variables : {&shape.inputs, &shape.outputs}) {
    for (const VariableId variable : *variables) {
      const Layout& layout = graph.variables[variable].layout;
      for (uint32_t piece = 0, count = layout.PieceCount(); piece < count; ++piece) {
        offsets.push_back(offsets.back() + RoundUp(layout.PieceBytes(piece), kBufferAlignment));
      }
    }
  }
  return offsets;
}

std::vector<bool> WrittenArrays(const Graph& graph, const JobShape& shape) {
  const IdVector<VariableId, char> changed = ChangedVariables(graph, shape);
  std::vector<bool> written;
  for (const JobShape::Binding& binding : shape.bindings) {
    if (binding.array == written.size()) written.push_back(false);
    if (!binding.initial_value && !binding.carried && changed[binding.variable] != 0)
      written[binding.array] = true;
  }
  return written;
}

bool RunsNothing(const Task& task) {
  if (const auto* loop = std::get_if<ForEachTask>(&task.work)) return loop->count == 0;
  const auto* kernel = std::get_if<KernelTask>(&task.work);
  return kernel != nullptr && kernel->shape.grid.Volume() == 0;
}

uint32_t VariableGroup(const Task& task, const IdVector<KernelId, KernelFacts>& facts) {
  if (const auto* loop = std::get_if<ForEachTask>(&task.work))
    return facts[loop->kernel].variable_group;
  const auto* kernel = std::get_if<KernelTask>(&task.work);
  return kernel == nullptr ? 0 : facts[kernel->kernel].variable_group;
}

absl::StatusOr<PieceTable> PieceTable::Create(const Graph& graph, const JobShape& shape) {
  PieceTable table(graph);
  table.first_piece_.assign(graph.variables.size(), kUnassigned);
  std::vector<uint32_t> arrays;
  for (const JobShape::Binding& binding : shape.bindings) {
    if (binding.array == arrays.size()) arrays.push_back(table.AddPieces(binding.variable, {}));
  }
  table.stored_count_ = table.size();

  // These are filled only if some variable starts as a copy of stored data.
  IdVector<VariableId, char> changed;
  std::vector<bool> written;
  if (std::ranges::any_of(shape.bindings, &JobShape::Binding::initial_value)) {
    changed = ChangedVariables(graph, shape);
    written = WrittenArrays(graph, shape);
  }
  for (const auto& [variable, array, initial_value, carried] : shape.bindings) {
    if (carried) continue;
    if (initial_value && written[array]) {
      const Variable& data = graph.variables[variable];
      return MakeError(
          absl::StatusCode::kInvalidArgument, {.location = data.location, .data = data.name},
          absl::StrCat("\"", data.name, "\" starts as a copy of data that the job changes"),
          "use that data itself, or copy it in the first task");
    }
    const bool needs_copy = initial_value && changed[variable] != 0;
    table.first_piece_[variable] =
        needs_copy ? table.AddPieces(variable, arrays[array]) : arrays[array];
  }
  for (uint32_t number = 0; number < graph.variables.size(); ++number) {
    const VariableId variable{number};
    if (table.first_piece_[variable] == kUnassigned) {
      table.first_piece_[variable] = table.AddPieces(variable, {});
    }
    if (graph.variables[variable].takes_zeros)
      table.ForEachPiece(variable, [&](PieceId piece) { table.pieces_[piece].takes_zeros = true; });
  }
  for (const JobShape::Binding& binding : shape.bindings) {
    if (!binding.carried) continue;
    uint32_t source = arrays[binding.array];
    table.ForEachPiece(binding.variable,
                       [&](PieceId piece) { table.pieces_[piece].carried = PieceId{source++}; });
  }
  return table;
}

uint32_t PieceTable::AddPieces(VariableId variable, std::optional<uint32_t> initial_value) {
  const uint32_t first = pieces_.size();
  const Layout& layout = graph_->variables[variable].layout;
  HeapBudget::Check((uint64_t{first} + layout.PieceCount()) * kPlanningBytesOfAPiece);
  for (uint32_t piece = 0, count = layout.PieceCount(); piece < count; ++piece) {
    pieces_.push_back({.ref = {variable, piece},
                       .bytes = layout.PieceBytes(piece),
                       .initial_value = initial_value.transform(
                           [&](uint32_t source) { return PieceId{source + piece}; })});
  }
  return first;
}

void PieceTable::ForEachPiece(VariableId variable, absl::FunctionRef<void(PieceId)> visit) const {
  const uint32_t count = graph_->variables[variable].layout.PieceCount();
  for (uint32_t piece = 0; piece < count; ++piece) visit(Find({variable, piece}));
}

void PieceTable::ForEachUse(const Task& task,
                            absl::FunctionRef<void(const PieceUse&)> visit) const {
  const auto use = [&](const PieceUse& piece_use) {
    if (pieces_[piece_use.piece].bytes > 0) visit(piece_use);
  };
  for (const Operand& operand : task.operands) {
    if (operand.access == Access::kWrite && RunsNothing(task)) continue;
    const auto also_needs_it = [&](const Operand& other) {
      return &other != &operand && other.data == operand.data && other.access != Access::kWrite;
    };
    const bool is_part = operand.view != ViewId{} &&
                         (operand.access == Access::kReduce || !graph_->IsWhole(operand));
    if (operand.access != Access::kRead &&
        (is_part ||
         ((task.names_data_twice || task.operands.back().is_value) &&
          operand.access == Access::kWrite && std::ranges::any_of(task.operands, also_needs_it)))) {
      // The old value matters. A task's partial is folded into its view at once.
      use({.piece = Find(operand.data),
           .access = Access::kUpdate,
           .takes_zeros = operand.takes_zeros || operand.access == Access::kWrite});
      continue;
    }
    use({Find(operand.data), operand.access, operand.reduction, operand.reset, /*restart=*/false,
         operand.takes_zeros,
         operand.takes_zeros && operand.declared == Operand::Declared::kWrite});
  }
  ForEachImpliedOperand(*graph_, task, [&](const Operand& operand) {
    HeapBudget::Check();
    use({Find(operand.data), operand.access});
  });
  if (const auto* restart = std::get_if<RestartTask>(&task.work)) {
    ForEachPiece(restart->variable, [&](PieceId piece) {
      if (!IsStored(piece)) use({.piece = piece, .access = Access::kWrite, .restart = true});
    });
  }
}

}  // namespace weft
