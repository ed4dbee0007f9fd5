#include "core/graph/accesses.h"

#include <algorithm>
#include <cstring>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "core/graph/footprint.h"

namespace weft {
namespace {

struct Launch {
  KernelId kernel{};
  const TaskArguments* arguments = nullptr;
  LaunchBox box;
  uint32_t rank = 0;  // Of a for_each.
};

// Returns nothing if the task runs no code of the user's.
std::optional<Launch> LaunchOf(const Graph& graph, const Task& task) {
  if (const auto* capture = std::get_if<CaptureTask>(&task.work)) return Launch{capture->function};
  if (const auto* kernel = std::get_if<KernelTask>(&task.work)) {
    const Dim3& block = kernel->shape.block;
    const Dim3& grid = kernel->shape.grid;
    if (grid.Volume() == 0) return std::nullopt;
    return Launch{
        kernel->kernel,
        &kernel->arguments,
        {.last = {block.x - 1, block.y - 1, block.z - 1, grid.x - 1, grid.y - 1, grid.z - 1}}};
  }
  const auto* loop = std::get_if<ForEachTask>(&task.work);
  if (loop == nullptr || loop->count == 0) return std::nullopt;
  Launch launch = {loop->kernel,
                   &loop->arguments,
                   {},
                   std::get<ForEachKernel>(graph.kernels[loop->kernel].code).rank};
  for (uint32_t d = 0; d < launch.rank; ++d) {
    int64_t range[2];
    std::memcpy(range, loop->arguments.bytes.data() + d * sizeof range, sizeof range);
    launch.box.first[d] = range[0];
    launch.box.last[d] = range[0] + (range[1] - 1);
  }
  return launch;
}

class Corrector {
 public:
  Corrector(Graph& graph, const Summaries& summaries) : graph_(graph), summaries_(summaries) {}

  absl::Status Correct(TaskId id) {
    Task& task = graph_.tasks[id];
    const std::optional<Launch> launch = LaunchOf(graph_, task);
    if (!launch) return absl::OkStatus();
    const std::vector<Summary>& summaries = summaries_[launch->kernel];
    if (summaries.empty() || std::ranges::any_of(summaries, &Summary::is_opaque)) {
      for (Operand& operand : task.operands) Correct(operand, {.may_read = true});
      return absl::OkStatus();
    }
    for (const Summary& summary : summaries) {
      const std::vector<Footprint>& footprints = Recall(summary, *launch, task.operands.size());
      for (size_t at = 0; at < task.operands.size(); ++at) {
        if (task.operands[at].access == Access::kReduce) continue;
        WEFT_RETURN_IF_ERROR(CheckBounds(id, *launch, task.operands[at].data, footprints[at]));
        Correct(task.operands[at], footprints[at]);
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Known {
    Launch launch;
    std::vector<Footprint> footprints;
  };

  // Most tasks of a long graph differ from an earlier one only in their operands.
  const std::vector<Footprint>& Recall(const Summary& summary, const Launch& launch,
                                       size_t operands) {
    Known& known = known_[&summary];
    const auto same = [](const Relocation& a, const Relocation& b) {
      return a.at == b.at && a.kind == b.kind && a.index == b.index;
    };
    if (known.launch.arguments == nullptr || known.footprints.size() != operands ||
        known.launch.box != launch.box ||
        known.launch.arguments->bytes != launch.arguments->bytes ||
        !std::ranges::equal(known.launch.arguments->relocations, launch.arguments->relocations,
                            same)) {
      known = {launch, FootprintsOf(summary, *launch.arguments, launch.box, operands)};
    }
    return known.footprints;
  }

  int64_t BytesOf(PieceRef data) const {
    return graph_.variables[data.variable].layout.PieceBytes(data.piece);
  }

  void Correct(Operand& operand, const Footprint& footprint) {
    if (operand.access != Access::kWrite) {
      if (operand.access != Access::kRead || !footprint.may_store) return;
      operand.correction = Operand::Correction::kOfRead;
    } else if (footprint.surely_reads_first) {
      operand.correction = Operand::Correction::kOfWriteThatReads;
    } else if (const int64_t bytes = BytesOf(operand.data);
               bytes > 0 && (footprint.may_read || footprint.written_bytes < bytes)) {
      operand.correction = Operand::Correction::kOfWriteWithGaps;
    } else {
      return;
    }
    operand.access = Access::kUpdate;
  }

  absl::Status CheckBounds(TaskId id, const Launch& launch, PieceRef data,
                           const Footprint& footprint) const {
    if (!footprint.lowest) return absl::OkStatus();
    const int64_t bytes = BytesOf(data);
    if (footprint.lowest->byte >= 0 && footprint.highest->byte < bytes) return absl::OkStatus();
    const auto& [byte, stores, point] =
        footprint.lowest->byte < 0 ? *footprint.lowest : *footprint.highest;
    const int64_t element_bytes = graph_.variables[data.variable].layout.type.bytes();
    std::string when;
    for (uint32_t d = 0; point && d < launch.rank; ++d) {
      absl::StrAppend(&when, d == 0 ? " when " : ", ", std::string(1, "ijkl"[d]), " = ",
                      (*point)[d]);
    }
    ErrorDetails details = graph_.DetailsAt(id);
    details.data = graph_.PieceName(data);
    const int64_t count = bytes / element_bytes;
    return MakeError(
        absl::StatusCode::kInvalidArgument, details,
        absl::StrCat(graph_.TaskLabel(id), stores ? " writes" : " reads", " element ",
                     (byte - (byte < 0 ? element_bytes - 1 : 0)) / element_bytes, " of \"",
                     details.data, "\"", when, ", but that has ", count,
                     count == 1 ? " element" : " elements"),
        "run it over fewer indices, test the index before the access, or make the array larger");
  }

  Graph& graph_;
  const Summaries& summaries_;
  absl::flat_hash_map<const Summary*, Known> known_;
};

}  // namespace

absl::Status CorrectAccesses(Graph& graph, const Summaries& summaries) {
  Corrector corrector(graph, summaries);
  for (TaskId id{}; id < graph.tasks.NextId(); id = TaskId{Number(id) + 1}) {
    WEFT_RETURN_IF_ERROR(corrector.Correct(id));
  }
  return absl::OkStatus();
}

}  // namespace weft
