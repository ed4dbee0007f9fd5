#include "core/graph/checks.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "core/graph/bad_index.h"

namespace weft {
namespace {

constexpr std::string_view kPayload = "weft/check";

const Operand* OperandAt(const Task& task, uint32_t at) {
  for (const Relocation& relocation : ArgumentsOf(task)->relocations) {
    if (relocation.kind == Relocation::Kind::kOperand && relocation.at == at)
      return &task.operands[relocation.index];
  }
  return nullptr;
}

absl::Status ExplainAccess(const Graph& graph, TaskId id, const Operand& operand, bool stores,
                           int64_t offset) {
  const Variable& variable = graph.variables[operand.data.variable];
  // The least that a view can have, so that an index past it isn't taken for a store to const.
  int64_t bytes = variable.layout.type.bytes();
  for (const Term extent : graph.ViewOf(operand).shape)
    bytes *= graph.formulas.BoundsOf(extent).least;
  if (offset >> kBadIndexBit == 1) {
    constexpr int kSpareBits = 64 - kBadDimensionShift;
    const uint32_t dimension = (offset ^ int64_t{1} << kBadIndexBit) >> kBadDimensionShift;
    return BadIndexError(
        graph, id, operand,
        {stores, dimension, offset << kSpareBits >> (kSpareBits + kBadIndexShift)});
  }
  const bool starts_inside = offset >= 0 && offset < bytes;
  if (!starts_inside || !stores || operand.access != Access::kRead)
    return BadIndexError(graph, id, operand,
                         {.stores = stores, .index = starts_inside ? bytes : offset});
  if (operand.is_frozen) return FrozenError(graph, id, operand.data);
  ErrorDetails details = graph.DetailsAt(id);
  details.data = graph.PieceName(operand.data);
  return MakeError(absl::StatusCode::kInvalidArgument, details,
                   absl::StrCat(graph.TaskLabel(id), " writes \"", details.data,
                                "\" through a pointer to const"),
                   "take the const away");
}

}  // namespace

uint32_t WordsOfChecks(std::span<const Pointer> pointers) {
  return kWordsBeforeSizes + pointers.size() +
         std::ranges::count_if(pointers, &Pointer::has_offset);
}

bool Kernel::HasChecks() const {
  const auto* global = std::get_if<GlobalKernel>(&code);
  return std::ranges::any_of(pointers, &Pointer::is_checked) ||
         (global != nullptr && std::ranges::any_of(global->conversions, &Conversion::MayFail));
}

absl::Status ToStatus(const FailedCheck& check) {
  absl::Status status = absl::InvalidArgumentError("a task went outside its data");
  status.SetPayload(
      kPayload, absl::Cord(std::string_view(reinterpret_cast<const char*>(&check), sizeof check)));
  return status;
}

std::optional<FailedCheck> FailedCheckIn(const absl::Status& status) {
  const std::optional<absl::Cord> payload = status.GetPayload(kPayload);
  if (!payload) return std::nullopt;
  FailedCheck check;
  std::string(*payload).copy(reinterpret_cast<char*>(&check), sizeof check);
  return check;
}

absl::Status Explain(const Graph& graph, const FailedCheck& check) {
  const TaskId id{check.task & ~FailedCheck::kTaskMark};
  if (id >= graph.tasks.NextId() || ArgumentsOf(graph.tasks[id]) == nullptr) return ToStatus(check);
  const Task& task = graph.tasks[id];
  const Kernel& kernel = graph.kernels[KernelOf(task)];
  const uint32_t subject = check.site >> 2;
  const auto is = [&](FailedCheck::Kind kind) {
    return check.site == FailedCheck::Site(subject, kind);
  };
  if (const auto* global = std::get_if<GlobalKernel>(&kernel.code);
      is(FailedCheck::Kind::kConversion) && global && subject < global->conversions.size()) {
    const Conversion& conversion = global->conversions[subject];
    return MakeError(
        absl::StatusCode::kInvalidArgument, graph.DetailsAt(id),
        absl::StrCat(graph.TaskLabel(id), " passes ",
                     IsSigned(conversion.from) ? absl::StrCat(check.value)
                                               : absl::StrCat(static_cast<uint64_t>(check.value)),
                     " as argument ", conversion.argument + 1, ", which doesn't fit ",
                     DTypeName(conversion.to)));
  }
  if (subject >= kernel.pointers.size()) return ToStatus(check);
  if (const Operand* operand = OperandAt(task, kernel.pointers[subject].at))
    return ExplainAccess(graph, id, *operand, is(FailedCheck::Kind::kStore), check.value);
  return MakeError(
      absl::StatusCode::kInvalidArgument, graph.DetailsAt(id),
      absl::StrCat(graph.TaskLabel(id), " follows a pointer that it was given no data for"));
}

}  // namespace weft
