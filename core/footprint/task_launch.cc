#include "core/footprint/task_launch.h"

#include <algorithm>
#include <cstring>

namespace weft {
namespace {

// What a task's formulas can be.
class Knowledge {
 public:
  Knowledge(const Graph& graph, std::string_view parameters)
      : graph_(graph), parameters_(parameters) {}

  Bounds Of(Term term) const {
    if (!parameters_.empty() && graph_.formulas.InputsOf(term) == Formula::kParameters) {
      const absl::StatusOr<int64_t> value = Evaluator(graph_.formulas, parameters_).ValueOf(term);
      if (value.ok()) return {*value, *value};
    }
    return graph_.formulas.BoundsOf(term);
  }

  Bounds Of(ParameterId id) const {
    if (parameters_.empty() || !IsInteger(graph_.parameters[id].dtype)) return {};
    int64_t value = 0;
    std::memcpy(&value, &parameters_[size_t{Number(id)} * kParameterBytes], sizeof value);
    return {value, value};
  }

  int64_t MostPasses(const LoopCount& count) const {
    return std::visit(
        Overloaded{[](int64_t known) { return known; }, [&](ParameterId id) { return Of(id).most; },
                   [&](FormulaId id) { return Of(Term::Of(id)).most; }},
        count);
  }

  // The fewest bytes from the start of an operand to its end. Clears `is_exact` if they can be
  // more.
  int64_t SizeOf(const Operand& operand, bool in_body, bool& is_exact) const {
    const Layout& layout = graph_.variables[operand.data.variable].layout;
    if (operand.view == ViewId{}) return layout.PieceBytes(operand.data.piece);
    const View& view = graph_.views[operand.view];
    int64_t count = 1;
    int64_t span = 1;
    for (size_t d = 0; d < view.shape.size(); ++d) {
      const Bounds extent = Of(view.shape[d]);
      is_exact &= extent.least == extent.most;
      count *= extent.least;
      span += std::max<int64_t>(extent.least - 1, 0) * view.strides[d];
    }
    const bool is_strided = in_body && view.NeedsStrides() && operand.access != Access::kReduce;
    return (is_strided && count > 0 ? span : count) * layout.type.bytes();
  }

 private:
  const Graph& graph_;
  const std::string_view parameters_;
};

bool DescribeGrid(const Graph& graph, const KernelTask& work, const Knowledge& known,
                  Launch& launch) {
  ListConverted(std::get<GlobalKernel>(graph.kernels[work.kernel].code), launch.converted);
  const auto& [block, grid] = std::pair(work.shape.block, work.shape.grid);
  launch.last = {block.x - 1, block.y - 1, block.z - 1, grid.x - 1, grid.y - 1, grid.z - 1};
  bool runs = grid.Volume() > 0;
  const Terms& late = graph.term_lists[work.grid];
  for (size_t d = 0; d < late.size(); ++d) {
    const Bounds extent = known.Of(late[d]);
    launch.is_exact &= extent.least == extent.most;
    launch.last[3 + d] = extent.most - 1;
    runs &= extent.most > 0;
  }
  return runs;
}

bool DescribeRange(Launch& launch) {
  // Indices that may be anything are cut to where no sum of them overflows. No array is so large.
  constexpr int64_t kFarthest = int64_t{1} << 61;
  const auto word = [&](uint32_t number) {
    const uint32_t at = number * kArgumentAlignment;
    const auto& relocations = launch.arguments.relocations;
    for (size_t late = 0; late < launch.values.size() && relocations[late].at <= at; ++late) {
      if (relocations[late].at != at) continue;
      return Bounds{std::clamp(launch.values[late].least, -kFarthest, kFarthest),
                    std::clamp(launch.values[late].most, -kFarthest, kFarthest)};
    }
    int64_t value = 0;
    std::memcpy(&value, launch.arguments.bytes.data() + at, sizeof value);
    return Bounds{value, value};
  };
  for (uint32_t d = 0; d < launch.rank; ++d) {
    const Bounds begin = word(2 * d);
    const Bounds extent = word(2 * d + 1);
    if (extent.most <= 0) return false;
    launch.is_exact &= begin.least == begin.most && extent.least == extent.most;
    launch.first[d] = begin.least;
    launch.last[d] = begin.most + (extent.most - 1);
    launch.most_extents[d] = extent.most;
  }
  return true;
}

}  // namespace

bool DescribeLaunch(const Graph& graph, const Task& task, LoopCounts loops, Launch& launch,
                    std::string_view parameters) {
  const auto* body = std::get_if<ForEachTask>(&task.work);
  const Knowledge known(graph, parameters);
  launch.arguments = *ArgumentsOf(task);
  launch.first = launch.last = {};
  launch.most_extents = {};
  launch.sizes.clear();
  launch.converted.clear();
  launch.values.clear();
  launch.rank.reset();
  launch.is_exact = true;
  const bool has_values = !task.is_plain || !parameters.empty();
  for (const auto& [at, kind, index] : launch.arguments.relocations) {
    int64_t& size = launch.sizes.emplace_back(INT64_MAX);
    Bounds value;
    if (kind == Relocation::Kind::kOperand) {
      size = known.SizeOf(task.operands[index], body != nullptr, launch.is_exact);
    } else if (kind == Relocation::Kind::kFormula) {
      value = known.Of(Term::Of(FormulaId{index}));
    } else if (kind == Relocation::Kind::kParameter) {
      value = known.Of(ParameterId{index});
    } else {
      size = known.MostPasses(loops[index]);
    }
    if (has_values) launch.values.push_back(value);
  }
  if (body == nullptr) return DescribeGrid(graph, std::get<KernelTask>(task.work), known, launch);
  if (body->count == 0) return false;
  launch.rank = std::get<ForEachKernel>(graph.kernels[body->kernel].code).rank;
  return DescribeRange(launch);
}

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

bool IsOpaque(const Graph& graph, KernelId kernel) {
  return kernel >= graph.summaries.NextId() || graph.summaries[kernel].empty() ||
         std::ranges::any_of(graph.summaries[kernel], &Summary::is_opaque);
}

}  // namespace weft
