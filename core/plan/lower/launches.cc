// Tasks that run a tenant's code on their operands: for_each, kernel and capture.
#include "core/plan/lower/launches.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/graph/checks.h"
#include "core/graph/fusion.h"
#include "core/plan/lower/planning.h"
#include "core/plan/steps.h"

namespace weft {
namespace {

constexpr uint64_t kMaxForEachBlocks = 1 << 16;
// About as many blocks as fill a large GPU. The number shapes float reductions, so it must not
// depend on the actual device.
constexpr uint64_t kMaxReducingBlocks = 1024;
// About one block for each multiprocessor of a large GPU.
constexpr uint64_t kOneBlockEach = 128;
// About as many blocks as run at once there, given the registers that tiles take.
constexpr uint64_t kOneWaveOfTiles = 512;
// With few long blocks, the last wave of a huge sum leaves much of the GPU idle.
constexpr uint64_t kMaxSummingBlocks = 16384;
constexpr uint64_t kIndicesOfSummingBlock = 16 * uint64_t{kTileIndices};

bool IsScalar(const Graph& graph, const Operand& operand) {
  return operand.view == ViewId{} ? graph.variables[operand.data.variable].layout.shape.empty()
                                  : graph.views[operand.view].SeenShape().empty();
}

void SetWord(Planning& planning, Arguments& arguments, uint32_t at, Term term) {
  const int64_t word = planning.late.Use(term, {LateValue::Field::kWord, at});
  std::memcpy(&arguments.bytes[at], &word, sizeof word);
}

void AppendTerm(Planning& planning, Arguments& arguments, Term term) {
  AppendWord(arguments, 0);
  SetWord(planning, arguments, arguments.bytes.size() - sizeof(int64_t), term);
}

// How far into its operand the pointer of this relocation points, in bytes.
Term OffsetOfPointer(Planning& planning, const TaskArguments& arguments,
                     const Relocation* pointer) {
  const Relocation* next = pointer + 1;
  if (next != std::to_address(arguments.relocations.end()) && next->at == pointer->at)
    return planning.late.Resolve(Term::Of(FormulaId{next->index}));
  Term offset;
  std::memcpy(&offset.number, &arguments.bytes[pointer->at], sizeof offset.number);
  return offset;
}

// Appends the words that core/graph/checks.h lists.
void AppendChecks(Planning& planning, std::span<const Placed> placed, Arguments& filled) {
  // A body reaches a partial only through combine(), which tests its indices itself.
  constexpr int64_t kAnySize = int64_t{1} << kBadDimensionShift;
  const Task& task = planning.task();
  filled.patches.push_back({static_cast<uint32_t>(filled.bytes.size()), Patch::Kind::kFailedCheck});
  AppendWord(filled, 0);
  AppendWord(filled, Number(planning.task_id()) | FailedCheck::kTaskMark);
  const std::span<const Relocation> relocations = ArgumentsOf(task)->relocations;
  auto relocation = relocations.begin();
  Terms offsets;
  for (const Pointer& pointer : planning.graph.kernels[KernelOf(task)].pointers) {
    relocation =
        std::ranges::lower_bound(relocation, relocations.end(), pointer.at, {}, &Relocation::at);
    Term size;
    Term offset;
    if (relocation != relocations.end() && relocation->at == pointer.at &&
        relocation->kind == Relocation::Kind::kOperand) {
      const Operand& operand = task.operands[relocation->index];
      size = placed.empty() ? Term{static_cast<int64_t>(
                                  planning.pieces[planning.pieces.Find(operand.data)].bytes)}
                            : placed[relocation->index].bytes;
      if (operand.access == Access::kRead)
        size = planning.late.builder().Add(size, {static_cast<int64_t>(kReadOnlyOperand)});
      if (operand.access == Access::kReduce && std::holds_alternative<ForEachTask>(task.work))
        size = {kAnySize};
      if (pointer.has_offset) offset = OffsetOfPointer(planning, *ArgumentsOf(task), &*relocation);
    }
    AppendTerm(planning, filled, size);
    if (pointer.has_offset) offsets.push_back(offset);
  }
  for (const Term offset : offsets) AppendTerm(planning, filled, offset);
}

// Has the formula fail if it doesn't fit the parameter of the task's kernel.
Term Fitted(Planning& planning, Term term, uint32_t at) {
  const auto* work = std::get_if<KernelTask>(&planning.task().work);
  if (work == nullptr) return term;
  const auto& ranges = std::get<GlobalKernel>(planning.graph.kernels[work->kernel].code).ranges;
  const auto range = std::ranges::find(ranges, at, &ArgumentRange::at);
  if (range == ranges.end()) return term;
  return planning.late.builder().Within(
      term, {range->bounds.least}, {range->bounds.most},
      absl::StrCat("argument ", range->argument + 1, " is ", kValueMark, ", which doesn't fit ",
                   DTypeName(range->dtype)));
}

// A body that was compiled for strides is given those of the packed copy.
void SetPackedStrides(Planning& planning, std::span<const Placed> placed, Arguments& filled) {
  const auto& work = std::get<ForEachTask>(planning.task().work);
  auto name = std::get<ForEachKernel>(planning.graph.kernels[work.kernel].code).names.begin();
  for (const auto& [at, kind, index] : work.arguments.relocations) {
    if (kind != Relocation::Kind::kOperand) continue;
    const BodyName& array = *name++;
    if (!array.is_strided || !planning.task().operands[index].is_packed) continue;
    for (uint32_t d = 0; d < array.rank; ++d)
      SetWord(planning, filled, at + (1 + array.rank + d) * kArgumentAlignment,
              placed[index].strides[d]);
  }
}

}  // namespace

KernelId FormOfKernel(const Planning& planning) {
  const KernelId kernel = KernelOf(planning.task());
  return std::ranges::binary_search(planning.request.shape.proved, kernel)
             ? planning.graph.kernels[kernel].unchecked.value_or(kernel)
             : kernel;
}

Arguments FillRelocations(Planning& planning, const TaskArguments& arguments,
                          const OperandBuffers& buffers, std::span<const Placed> placed) {
  Arguments filled{arguments.bytes};
  filled.patches.reserve(arguments.relocations.size());
  uint32_t last_pointer = UINT32_MAX;
  for (const Relocation& relocation : arguments.relocations) {
    const auto& [at, kind, index] = relocation;
    switch (kind) {
      case Relocation::Kind::kOperand:
        if (const std::optional<BufferId> buffer = buffers[index]) {
          const bool reads = planning.task().operands[index].access == Access::kRead;
          filled.patches.push_back({at,
                                    reads ? Patch::Kind::kReadAddress : Patch::Kind::kWriteAddress,
                                    8, Number(*buffer)});
        }
        if (placed.empty()) break;
        last_pointer = at;
        SetWord(planning, filled, at,
                planning.late.builder().Add(placed[index].offset,
                                            OffsetOfPointer(planning, arguments, &relocation)));
        break;
      case Relocation::Kind::kFormula:
        if (at == last_pointer) break;
        SetWord(planning, filled, at,
                Fitted(planning, planning.late.Resolve(Term::Of(FormulaId{index})), at));
        break;
      case Relocation::Kind::kParameter: {
        const uint32_t bytes = DTypeBytes(planning.graph.parameters[ParameterId{index}].dtype);
        filled.patches.push_back(
            {at, Patch::Kind::kParameter, static_cast<uint16_t>(bytes), index});
        break;
      }
      case Relocation::Kind::kLoopIndex:
      case Relocation::Kind::kLoopValue: {
        const bool is_plain = kind == Relocation::Kind::kLoopValue;
        if (const std::optional<int64_t> pass = planning.late.IndexAt(index)) {
          SetWord(planning, filled, is_plain ? at : at + kArgumentAlignment, {*pass});
        } else {
          filled.patches.push_back(is_plain ? Patch{at, Patch::Kind::kLoopValue, 8, index}
                                            : Patch{at, Patch::Kind::kLoopIndex, 16, index});
        }
        break;
      }
    }
  }
  const Task& task = planning.task();
  if (!placed.empty() && std::holds_alternative<ForEachTask>(task.work))
    SetPackedStrides(planning, placed, filled);
  if (ArgumentsOf(task) != nullptr && planning.graph.kernels[FormOfKernel(planning)].HasChecks())
    AppendChecks(planning, placed, filled);
  return filled;
}

uint32_t ForEachBlocks(const Graph& graph, const Task& task) {
  const auto& work = std::get<ForEachTask>(task.work);
  uint64_t limit = kMaxForEachBlocks;
  for (const Operand& operand : task.operands) {
    if (operand.access != Access::kReduce) continue;
    if (IsScalar(graph, operand)) {
      limit = std::min(limit, std::clamp<uint64_t>(work.count / kIndicesOfSummingBlock,
                                                   kMaxReducingBlocks, kMaxSummingBlocks));
    } else {
      limit =
          std::min(limit, graph.reductions[operand.reduction].commutative ? kMaxReducingBlocks : 1);
    }
  }
  uint64_t blocks = RoundUp(work.count, kGeneratedBlockThreads) / kGeneratedBlockThreads;
  // Several indices for each thread pay off once the GPU is full. Before that, they pay off if they
  // leave each multiprocessor one block, or leave a reduction fewer partials.
  const bool reduces = limit != kMaxForEachBlocks;
  const bool in_tiles =
      blocks > kMaxReducingBlocks ||
      (blocks > kOneBlockEach && (reduces || work.count / kTileIndices <= kOneBlockEach));
  if (graph.kernels[work.kernel].simple && in_tiles) {
    blocks = work.count / kTileIndices;
    if (reduces && work.count < kMaxReducingBlocks * kIndicesOfSummingBlock) {
      blocks = std::min(blocks, kOneWaveOfTiles);
    }
  }
  return std::min(limit, blocks);
}

absl::Status Lower(Planning& planning, const ForEachTask& task) {
  const uint32_t blocks = ForEachBlocks(planning.graph, planning.task());
  return WithOperands(planning, {.scalar_parts = blocks}, [&](const ReadyOperands& ready) {
    planning.builder.AddWork(
        {LaunchStep{
             .kernel = FormOfKernel(planning),
             .shape = {.grid = {blocks}, .block = {kGeneratedBlockThreads}},
             .arguments = FillRelocations(planning, task.arguments, ready.buffers, ready.placed),
             .late = planning.late.Take()},
         planning.place()},
        ready.parts);
  });
}

absl::Status Lower(Planning& planning, const KernelTask& task) {
  return WithOperands(planning, {}, [&](const ReadyOperands& ready) {
    for (uint32_t symbol = 0; symbol < task.symbol_operands.size(); ++symbol) {
      const std::optional<BufferId> from = ready.buffers[task.symbol_operands[symbol]];
      if (from && planning.symbols.MustSet(planning.task_id(), symbol))
        planning.builder.AddWork({SymbolStep{task.kernel, symbol, *from}, planning.place()});
    }
    if (!task.symbol_operands.empty()) planning.builder.AfterWorkSoFar();
    LaunchStep launch = {
        .kernel = FormOfKernel(planning),
        .shape = task.shape,
        .arguments = FillRelocations(planning, task.arguments, ready.buffers, ready.placed)};
    const Terms& grid = planning.graph.term_lists[task.grid];
    const std::array extents = {&launch.shape.grid.x, &launch.shape.grid.y, &launch.shape.grid.z};
    for (uint32_t d = 0; d < grid.size(); ++d)
      *extents[d] =
          planning.late.Use(planning.late.Resolve(grid[d]), {LateValue::Field::kGrid, 0, d});
    launch.late = planning.late.Take();
    if (launch.shape.grid.Volume() > 0 || launch.late != LateId{})
      planning.builder.AddWork({std::move(launch), planning.place()}, ready.parts);
  });
}

absl::Status Lower(Planning& planning, const CaptureTask& task) {
  return WithOperands(planning, {}, [&](const ReadyOperands& ready) {
    planning.builder.AddWork(
        {CaptureStep{task.function,
                     FillRelocations(planning, task.arguments, ready.buffers, ready.placed),
                     task.signature},
         planning.place()},
        ready.parts);
  });
}

}  // namespace weft
