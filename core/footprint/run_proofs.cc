#include "core/footprint/run_proofs.h"

#include <algorithm>
#include <cstring>

#include "core/footprint/task_launch.h"

namespace weft {
namespace {

// Each new value of a parameter costs a proof for each task.
constexpr size_t kMaxTasksProved = 4096;

bool HasIntegerParameter(const Graph& graph, const Task& task, LoopCounts loops) {
  return std::ranges::any_of(ArgumentsOf(task)->relocations, [&](const Relocation& one) {
    if (one.kind == Relocation::Kind::kOperand) return false;
    return one.kind == Relocation::Kind::kParameter
               ? IsInteger(graph.parameters[ParameterId{one.index}].dtype)
               : std::holds_alternative<ParameterId>(loops[one.index]);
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
  if (subjects_.empty() || parameters == parameters_) return proved_;
  parameters_ = parameters;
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
  const auto value_of = [&](uint32_t parameter) {
    return &parameters_[size_t{parameter} * kParameterBytes];
  };
  auto loops = subject.loops;
  for (auto& count : loops) {
    if (const auto* parameter = std::get_if<ParameterId>(&count)) {
      const char* const value = value_of(Number(*parameter));
      std::memcpy(&count.emplace<int64_t>(), value, sizeof(int64_t));
    }
  }
  const Task& task = graph_.tasks[subject.task];
  if (!DescribeLaunch(graph_, task, loops, launch_)) return true;
  // Each parameter becomes a constant.
  std::string bytes(launch_.arguments.bytes);
  std::vector<Relocation> relocations;
  for (size_t at = 0; at < launch_.sizes.size(); ++at) {
    const Relocation& one = launch_.arguments.relocations[at];
    if (one.kind == Relocation::Kind::kParameter) {
      std::memcpy(&bytes[one.at], value_of(one.index),
                  DTypeBytes(graph_.parameters[ParameterId{one.index}].dtype));
    } else {
      launch_.sizes[relocations.size()] = launch_.sizes[at];
      relocations.push_back(one);
    }
  }
  launch_.sizes.resize(relocations.size());
  launch_.arguments.bytes = bytes;
  launch_.arguments.relocations = relocations;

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
