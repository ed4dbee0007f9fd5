#include "core/footprint/task_launch.h"

#include <algorithm>
#include <cstring>

namespace weft {
namespace {

void ListConverted(const GlobalKernel& kernel, std::vector<uint32_t>& converted) {
  uint32_t at = 0;
  auto conversion = kernel.conversions.begin();
  for (uint32_t number = 0; conversion != kernel.conversions.end(); ++number) {
    if (conversion->argument == number) {
      converted.push_back(at);
      ++conversion;
    }
    at += (kernel.arguments[number].bytes + kArgumentAlignment - 1) / kArgumentAlignment *
          kArgumentAlignment;
  }
}

}  // namespace

bool DescribeLaunch(const Graph& graph, const Task& task, LoopCounts loops, Launch& launch) {
  launch.arguments = *ArgumentsOf(task);
  launch.first = launch.last = {};
  launch.sizes.clear();
  launch.converted.clear();
  launch.rank.reset();
  for (const Relocation& relocation : launch.arguments.relocations) {
    int64_t& size = launch.sizes.emplace_back(INT64_MAX);
    if (relocation.kind == Relocation::Kind::kOperand) {
      const PieceRef data = task.operands[relocation.index].data;
      size = graph.variables[data.variable].layout.PieceBytes(data.piece);
    } else if (relocation.kind != Relocation::Kind::kParameter) {
      if (const auto* count = std::get_if<int64_t>(&loops[relocation.index])) size = *count;
    }
  }
  const Kernel& kernel = graph.kernels[KernelOf(task)];
  if (const auto* work = std::get_if<KernelTask>(&task.work)) {
    ListConverted(std::get<GlobalKernel>(kernel.code), launch.converted);
    const auto& [block, grid] = std::pair(work->shape.block, work->shape.grid);
    launch.last = {block.x - 1, block.y - 1, block.z - 1, grid.x - 1, grid.y - 1, grid.z - 1};
    return grid.Volume() > 0;
  }
  if (std::get<ForEachTask>(task.work).count == 0) return false;
  launch.rank = std::get<ForEachKernel>(kernel.code).rank;
  for (uint32_t d = 0; d < *launch.rank; ++d) {
    int64_t range[2];
    std::memcpy(range, launch.arguments.bytes.data() + d * sizeof range, sizeof range);
    launch.first[d] = range[0];
    launch.last[d] = range[0] + (range[1] - 1);
  }
  return true;
}

bool IsOpaque(const Graph& graph, KernelId kernel) {
  return kernel >= graph.summaries.NextId() || graph.summaries[kernel].empty() ||
         std::ranges::any_of(graph.summaries[kernel], &Summary::is_opaque);
}

}  // namespace weft
