#include "core/footprint/run_proofs.h"

#include <algorithm>

#include "core/footprint/task_launch.h"

namespace weft {
namespace {

// Each new value of a parameter costs a proof for each task.
constexpr size_t kMaxTasksProved = 4096;

bool HasIntegerParameter(const Graph& graph, const Task& task, LoopCounts loops) {
  const auto has_one = [&](Term term) {
    return (graph.formulas.InputsOf(term) & Formula::kParameters) != 0;
  };
  const auto* kernel = std::get_if<KernelTask>(&task.work);
  if (kernel != nullptr && std::ranges::any_of(graph.term_lists[kernel->grid], has_one))
    return true;
  return std::ranges::any_of(ArgumentsOf(task)->relocations, [&](const Relocation& one) {
    if (one.kind == Relocation::Kind::kOperand)
      return std::ranges::any_of(graph.views[task.operands[one.index].view].shape, has_one);
    if (one.kind == Relocation::Kind::kFormula) return has_one(Term::Of(FormulaId{one.index}));
    return one.kind == Relocation::Kind::kParameter
               ? IsInteger(graph.parameters[ParameterId{one.index}].dtype)
               : !std::holds_alternative<int64_t>(loops[one.index]);
  });
}

// Calls `visit` for each for_each or kernel task whose kernel has checks.
void ForEachCheckedTask(const Graph& graph, absl::FunctionRef<void(TaskId, LoopCounts)> visit) {
  if (std::ranges::none_of(graph.kernels, &Kernel::HasChecks)) return;
  ForEachTaskInLoops(graph, [&](TaskId id, LoopCounts loops) {
    const Task& task = graph.tasks[id];
    if (HoldsAny<ForEachTask, KernelTask>(task.work) && graph.kernels[KernelOf(task)].HasChecks())
      visit(id, loops);
    return absl::OkStatus();
  }).IgnoreError();
}

}  // namespace

std::vector<KernelId> KernelsThatRunsMayProve(const Graph& graph) {
  std::vector<size_t> tasks(graph.kernels.size());
  std::vector<bool> has_parameter(graph.kernels.size());
  ForEachCheckedTask(graph, [&](TaskId id, LoopCounts loops) {
    const Task& task = graph.tasks[id];
    ++tasks[Number(KernelOf(task))];
    if (HasIntegerParameter(graph, task, loops)) has_parameter[Number(KernelOf(task))] = true;
  });
  std::vector<KernelId> kernels;
  size_t room = kMaxTasksProved;
  for (uint32_t number = 0; number < tasks.size(); ++number) {
    if (!has_parameter[number] || tasks[number] > room ||
        std::ranges::none_of(graph.kernels[KernelId{number}].pointers, &Pointer::is_checked))
      continue;
    room -= tasks[number];
    kernels.push_back(KernelId{number});
  }
  return kernels;
}

RunProofs::RunProofs(const Graph& graph) : graph_(graph) {
  ForEachCheckedTask(graph, [&](TaskId id, LoopCounts loops) {
    if (graph.kernels[KernelOf(graph.tasks[id])].unchecked)
      subjects_.push_back({id, {loops.begin(), loops.end()}});
  });
  std::ranges::stable_sort(subjects_, {},
                           [&](const Subject& one) { return KernelOf(graph.tasks[one.task]); });
}

const std::vector<KernelId>& RunProofs::Proved(std::string_view parameters) {
  if (subjects_.empty()) return proved_;
  // A proof depends only on the integers.
  std::string integers(parameters);
  for (size_t number = 0; number < graph_.parameters.size(); ++number) {
    if (!IsInteger(graph_.parameters.at(number).dtype))
      integers.replace(number * kParameterBytes, kParameterBytes, kParameterBytes, '\0');
  }
  if (integers == parameters_) return proved_;
  parameters_ = std::move(integers);
  proved_.clear();
  for (auto subject = subjects_.begin(); subject != subjects_.end();) {
    const KernelId kernel = KernelOf(graph_.tasks[subject->task]);
    bool is_proved = true;
    for (; subject != subjects_.end() && KernelOf(graph_.tasks[subject->task]) == kernel; ++subject)
      is_proved = is_proved && StaysInside(*subject);
    if (is_proved) proved_.push_back(kernel);
  }
  return proved_;
}

bool RunProofs::StaysInside(const Subject& subject) {
  const Task& task = graph_.tasks[subject.task];
  if (!DescribeLaunch(graph_, task, subject.loops, launch_, parameters_)) return true;
  const std::span<const Relocation> relocations = launch_.arguments.relocations;
  const auto* body = std::get_if<ForEachKernel>(&graph_.kernels[KernelOf(task)].code);
  for (const Summary& summary : graph_.summaries[KernelOf(task)]) {
    const std::vector<Footprint>& footprints = known_.Of(summary, launch_);
    size_t name = 0;
    for (size_t at = 0; at < relocations.size(); ++at) {
      if (relocations[at].kind != Relocation::Kind::kOperand ||
          std::ranges::contains(launch_.converted, relocations[at].at))
        continue;
      const Footprint& footprint = footprints[at];
      const bool is_changed = body != nullptr && body->names[name++].kind != BodyName::Kind::kRead;
      // The checks also keep stores out of frozen data.
      const bool endangers_frozen = task.operands[relocations[at].index].is_frozen &&
                                    (is_changed || footprint.may_store || footprint.might_store);
      if (!footprint.stays_inside || footprint.bad_index || endangers_frozen) return false;
    }
  }
  return true;
}

}  // namespace weft
