// Tasks that run code on their operands: for_each, kernel, capture and call.
#include "core/plan/lower/launches.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "core/graph/checks.h"
#include "core/graph/fusion.h"
#include "core/plan/lower/access_check.h"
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

struct Needs {
  // How many parts a scalar's partial has: a for_each writes one from each block. With 0, a partial
  // has the shape of its piece, and starts as the identity.
  uint32_t scalar_parts = 0;
  std::vector<Instances::Temporary> temporaries;
  bool checkable = true;
};

using Work = absl::FunctionRef<void(const OperandBuffers&, std::span<const BufferId> temporaries)>;

bool IsScalar(const Graph& graph, const Operand& operand) {
  return graph.variables[operand.data.variable].layout.shape.empty();
}

// Refuses operands that conflict because two variables are bound to the same data, which the
// checker can't see.
absl::Status RefuseAliases(const Planning& planning) {
  // Aliases are found under another name than their piece's own.
  const auto is_alias = [&](const Operand& operand) {
    return planning.pieces[planning.pieces.Find(operand.data)].ref != operand.data;
  };
  if (std::ranges::none_of(planning.task().operands, is_alias)) return absl::OkStatus();
  absl::flat_hash_map<PieceId, const Operand*> seen;
  for (const Operand& operand : planning.task().operands) {
    const PieceId piece = planning.pieces.Find(operand.data);
    if (!planning.pieces.IsStored(piece) || planning.pieces[piece].bytes == 0) continue;
    const auto [entry, fresh] = seen.emplace(piece, &operand);
    if (fresh || (operand.access == Access::kRead && entry->second->access == Access::kRead))
      continue;
    ErrorDetails details = planning.graph.DetailsAt(planning.task_id());
    details.data = planning.graph.PieceName(operand.data);
    return MakeError(absl::StatusCode::kInvalidArgument, details,
                     absl::StrCat(planning.graph.TaskLabel(planning.task_id()),
                                  " changes data that it names twice: \"",
                                  planning.graph.PieceName(entry->second->data), "\" and \"",
                                  details.data, "\" are the same"),
                     "bind them to different data, or name it once, under update");
  }
  return absl::OkStatus();
}

// Takes the current task's operands through the MSIR table, around its work.
absl::Status WithOperands(Planning& planning, Needs needs, Work work) {
  const Task& task = planning.task();
  const Place place = planning.place();
  WEFT_RETURN_IF_ERROR(RefuseAliases(planning));

  absl::InlinedVector<PieceUse, kUsualOperands> uses;
  absl::InlinedVector<PieceUse, kUsualOperands> reductions;
  planning.pieces.ForEachUse(task, [&](const PieceUse& use) {
    (use.access == Access::kReduce ? reductions : uses).push_back(use);
  });
  for (const PieceUse& use : reductions) WEFT_RETURN_IF_ERROR(planning.partials.Open(use, place));
  if (RunsNothing(task)) return planning.Prepare(place, uses).status();

  const size_t own_count = needs.temporaries.size();
  const auto in_parts = [&](const Operand& operand) {
    return needs.scalar_parts > 0 && IsScalar(planning.graph, operand);
  };
  absl::InlinedVector<uint64_t, kUsualOperands> bytes;
  for (const Operand& operand : task.operands) {
    bytes.push_back(planning.pieces[planning.pieces.Find(operand.data)].bytes);
    if (operand.access != Access::kReduce || bytes.back() == 0) continue;
    bytes.back() = planning.graph.reductions[operand.reduction].PartialBytes(bytes.back());
    if (in_parts(operand)) bytes.back() *= needs.scalar_parts;
    needs.temporaries.push_back(
        {bytes.back(), absl::StrCat("partial ", planning.graph.PieceName(operand.data))});
  }
  const bool check = planning.request.shape.check && needs.checkable;
  if (check) AppendShadows(planning, bytes, needs.temporaries);
  WEFT_ASSIGN_OR_RETURN(const std::vector<BufferId> taken,
                        planning.Prepare(place, uses, needs.temporaries));
  const auto own = std::span(taken).first(own_count);
  const auto partials = std::span(taken).subspan(own_count, reductions.size());
  const auto shadows = std::span(taken).subspan(own_count + reductions.size());

  OperandBuffers buffers(task.operands.size());
  auto next_partial = partials.begin();
  for (size_t index = 0; index < buffers.size(); ++index) {
    const Operand& operand = task.operands[index];
    const PieceId piece = planning.pieces.Find(operand.data);
    if (bytes[index] == 0) continue;
    const bool reduces = operand.access == Access::kReduce;
    const BufferId buffer = reduces ? *next_partial++ : planning.instances.BufferAt(piece, place);
    if (reduces && !in_parts(operand)) planning.partials.Initialise(piece, buffer);
    buffers[index] = buffer;
  }

  const auto run = [&](const OperandBuffers& on) { work(on, own); };
  check ? RunChecked(planning, buffers, shadows, run) : run(buffers);

  for (const BufferId buffer : own) planning.instances.Release(buffer);
  for (const BufferId buffer : shadows) planning.instances.Release(buffer);
  for (const PieceUse& use : uses) {
    if (use.access != Access::kRead) planning.instances.Wrote(use.piece, place);
  }
  for (size_t index = 0; index < reductions.size(); ++index) {
    WEFT_RETURN_IF_ERROR(planning.partials.Add(reductions[index].piece, partials[index]));
  }
  return absl::OkStatus();
}

// Appends the words that core/graph/checks.h lists.
void AppendChecks(const Planning& planning, Arguments& filled) {
  // A body reaches a partial only through combine(), which tests its indices itself.
  constexpr uint64_t kAnySize = uint64_t{1} << kBadDimensionShift;
  const Task& task = planning.task();
  filled.patches.push_back({static_cast<uint32_t>(filled.bytes.size()), Patch::Kind::kFailedCheck});
  AppendWord(filled, 0);
  AppendWord(filled, Number(planning.task_id()) | FailedCheck::kTaskMark);
  const std::span<const Relocation> relocations = ArgumentsOf(task)->relocations;
  auto relocation = relocations.begin();
  for (const Pointer& pointer : planning.graph.kernels[KernelOf(task)].pointers) {
    relocation =
        std::ranges::lower_bound(relocation, relocations.end(), pointer.at, {}, &Relocation::at);
    uint64_t size = 0;
    if (relocation != relocations.end() && relocation->at == pointer.at &&
        relocation->kind == Relocation::Kind::kOperand) {
      const Operand& operand = task.operands[relocation->index];
      size = planning.pieces[planning.pieces.Find(operand.data)].bytes;
      if (operand.access == Access::kRead) size += kReadOnlyOperand;
      if (operand.access == Access::kReduce && std::holds_alternative<ForEachTask>(task.work))
        size = kAnySize;
    }
    AppendWord(filled, size);
  }
}

}  // namespace

KernelId FormOfKernel(const Planning& planning) {
  const KernelId kernel = KernelOf(planning.task());
  return std::ranges::binary_search(planning.request.shape.proved, kernel)
             ? planning.graph.kernels[kernel].unchecked.value_or(kernel)
             : kernel;
}

Arguments FillRelocations(const Planning& planning, const TaskArguments& arguments,
                          const OperandBuffers& buffers) {
  Arguments filled{arguments.bytes};
  filled.patches.reserve(arguments.relocations.size());
  for (const auto& [at, kind, index] : arguments.relocations) {
    switch (kind) {
      case Relocation::Kind::kOperand:
        if (const std::optional<BufferId> buffer = buffers[index]) {
          const bool reads = planning.task().operands[index].access == Access::kRead;
          filled.patches.push_back({at,
                                    reads ? Patch::Kind::kReadAddress : Patch::Kind::kWriteAddress,
                                    8, Number(*buffer)});
        }
        break;
      case Relocation::Kind::kParameter: {
        const uint32_t bytes = DTypeBytes(planning.graph.parameters[ParameterId{index}].dtype);
        filled.patches.push_back(
            {at, Patch::Kind::kParameter, static_cast<uint16_t>(bytes), index});
        break;
      }
      case Relocation::Kind::kLoopIndex:
        filled.patches.push_back({at, Patch::Kind::kLoopIndex, 16, index});
        break;
      case Relocation::Kind::kLoopValue:
        filled.patches.push_back({at, Patch::Kind::kLoopValue, 8, index});
        break;
    }
  }
  const Task& task = planning.task();
  if (ArgumentsOf(task) != nullptr && planning.graph.kernels[FormOfKernel(planning)].HasChecks())
    AppendChecks(planning, filled);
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
  return WithOperands(planning, {.scalar_parts = blocks}, [&](const OperandBuffers& buffers, auto) {
    planning.builder.AddWork(
        {LaunchStep{.kernel = FormOfKernel(planning),
                    .shape = {.grid = {blocks}, .block = {kGeneratedBlockThreads}},
                    .arguments = FillRelocations(planning, task.arguments, buffers)},
         planning.place()});
  });
}

absl::Status Lower(Planning& planning, const KernelTask& task) {
  return WithOperands(planning, {}, [&](const OperandBuffers& buffers, auto) {
    for (uint32_t symbol = 0; symbol < task.symbol_operands.size(); ++symbol) {
      if (const std::optional<BufferId> from = buffers[task.symbol_operands[symbol]]) {
        planning.builder.AddWork({SymbolStep{task.kernel, symbol, *from}, planning.place()});
      }
    }
    planning.builder.AfterWorkSoFar();
    planning.builder.AddWork(
        {LaunchStep{.kernel = FormOfKernel(planning),
                    .shape = task.shape,
                    .arguments = FillRelocations(planning, task.arguments, buffers)},
         planning.place()});
  });
}

absl::Status Lower(Planning& planning, const CaptureTask& task) {
  return WithOperands(planning, {}, [&](const OperandBuffers& buffers, auto) {
    planning.builder.AddWork(
        {CaptureStep{task.function, FillRelocations(planning, task.arguments, buffers),
                     task.signature},
         planning.place()});
  });
}

absl::Status Lower(Planning& planning, const CallTask& task) {
  // A factor that changes is kept in memory, where a fill sets it without recording the call again.
  const bool constant = std::ranges::all_of(task.factors, [](const CallTask::Factor& factor) {
    return std::holds_alternative<std::string>(factor);
  });
  const uint32_t factor_bytes = DTypeBytes(FactorType(task.spec.dtype));
  Needs needs{.checkable = false};
  for (const CallTask::Factor& factor : task.factors) {
    if (!constant && !std::holds_alternative<uint32_t>(factor))
      needs.temporaries.push_back({factor_bytes, "factor"});
  }
  return WithOperands(
      planning, needs, [&](const OperandBuffers& buffers, std::span<const BufferId> temporaries) {
        CallStep call{task.spec};
        for (uint32_t index = 0; index < task.array_count; ++index) {
          call.operands.push_back(
              {buffers[index], planning.task().operands[index].access != Access::kRead});
        }
        const auto in_memory = [&](Arguments value) {
          call.factor_buffers.push_back(temporaries.front());
          planning.builder.AddSupport(
              WholeFill(planning.builder.plan(), temporaries.front(), std::move(value)));
          temporaries = temporaries.subspan(1);
        };
        for (const CallTask::Factor& factor : task.factors) {
          std::visit(Overloaded{[&](const std::string& value) {
                                  constant ? call.constant_factors.push_back(value)
                                           : in_memory({value});
                                },
                                [&](ParameterId parameter) {
                                  in_memory(ParameterValue(parameter, factor_bytes));
                                },
                                [&](uint32_t operand) {
                                  call.factor_buffers.push_back(buffers[operand].value());
                                }},
                     factor);
        }
        if (std::ranges::any_of(call.operands, [](const CallOperand& operand) {
              return operand.buffer && operand.written;
            })) {
          planning.builder.AddWork({std::move(call), planning.place()});
        }
      });
}

}  // namespace weft
