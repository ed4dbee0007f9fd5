#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "core/explain/describe.h"
#include "core/footprint/footprint.h"
#include "core/footprint/task_launch.h"

namespace weft::explain {
namespace {

std::string AccessOf(const Operand& operand) {
  constexpr auto kVerbs =
      std::to_array<std::string_view>({"reads", "writes", "updates", "reduces"});
  constexpr auto kReasons = std::to_array<std::string_view>(
      {"", " (inferred)", " (declared as read)", " (declared as write)"});
  return absl::StrCat(kVerbs[Number(operand.access)], kReasons[Number(operand.declared)]);
}

std::string ElementsOf(const Footprint& footprint, const Layout& layout, int64_t bytes) {
  using Shape = Footprint::Shape;
  constexpr auto kShapes = std::to_array<std::string_view>(
      {"nothing", "one-to-one", "neighbourhood", "slice", "fixed", "unknown"});
  const bool is_all = footprint.begin <= 0 && footprint.end >= bytes;
  if (footprint.shape == Shape::kFixed && is_all) return "all";
  const std::string_view shape = kShapes[Number(footprint.shape)];
  if (footprint.shape == Shape::kNothing || !footprint.stays_inside) return std::string(shape);
  return absl::StrCat(shape, ", within [", footprint.begin / layout.type.bytes(), ", ",
                      (footprint.end - 1) / layout.type.bytes() + 1, ")");
}

void Describe(const Graph& graph, TaskId id, const Launch& launch,
              std::vector<std::string>& lines) {
  const Task& task = graph.tasks[id];
  const KernelId kernel = KernelOf(task);
  if (IsOpaque(graph, kernel))
    return lines.push_back(graph.NumberedTask(id) +
                           " is opaque: it runs as declared, with no checks");
  const std::vector<Footprint> footprints =
      FootprintsOf(graph.summaries[kernel].back(), launch, /*with_shapes=*/true);
  const std::vector<Pointer>& pointers = graph.kernels[kernel].pointers;
  for (size_t at = 0; at < footprints.size(); ++at) {
    const Relocation& relocation = launch.arguments.relocations[at];
    const auto pointer = std::ranges::find(pointers, relocation.at, &Pointer::at);
    if (relocation.kind != Relocation::Kind::kOperand || pointer == pointers.end()) continue;
    const Operand& operand = task.operands[relocation.index];
    std::string& line = lines.emplace_back(absl::StrCat(
        graph.NumberedTask(id), " ", AccessOf(operand), " ", graph.OperandName(operand)));
    if (operand.access != Access::kReduce)
      absl::StrAppend(&line, ": ",
                      ElementsOf(footprints[at], graph.variables[operand.data.variable].layout,
                                 launch.sizes[at]));
    if (operand.is_packed) line += "; in a dense copy";
    if (pointer->sharing != Pointer::Sharing::kNone) line += "; updates are atomic";
    if (pointer->is_checked) line += "; checked as it runs";
  }
}

}  // namespace

std::vector<std::string> DescribeFootprints(const Graph& graph, size_t limit) {
  std::vector<std::string> lines;
  Launch launch;
  const absl::Status status = ForEachTaskInLoops(graph, [&](TaskId id, LoopCounts loops) {
    if (lines.size() >= limit) return absl::OutOfRangeError("the later tasks are not shown");
    const Task& task = graph.tasks[id];
    if (ArgumentsOf(task) != nullptr && DescribeLaunch(graph, task, loops, launch))
      Describe(graph, id, launch, lines);
    return absl::OkStatus();
  });
  if (!status.ok()) lines.emplace_back(status.message());
  return lines;
}

}  // namespace weft::explain
