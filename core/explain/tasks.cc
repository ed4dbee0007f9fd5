#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/explain/describe.h"
#include "core/plan/steps.h"

namespace weft::explain {
namespace {

// A copy may span millions of tiles, and a task may wait for as many tasks.
constexpr size_t kMaxUsesOfTask = 64;
constexpr size_t kMaxEdgesToTask = 16;

std::string KindOf(const Graph& graph, const Task& task) {
  const auto count_of = Overloaded{[](int64_t count) { return absl::StrCat(count); },
                                   [&](ParameterId id) { return graph.parameters[id].name; },
                                   [](FormulaId) { return std::string("by a formula"); }};
  return std::visit<std::string>(
      Overloaded{
          [&](const ForEachTask& work) {
            return graph.InputsOf(task) != 0 ? "for_each"
                                             : absl::StrCat("for_each of ", work.count);
          },
          [&](const KernelTask& work) {
            return "kernel " + std::get<GlobalKernel>(graph.kernels[work.kernel].code).name;
          },
          [&](const CaptureTask& work) {
            return "capture " + std::get<CaptureFunction>(graph.kernels[work.function].code).name;
          },
          [](const CallTask& work) {
            return work.spec.IsMove() ? work.spec.name : "call " + work.spec.name;
          },
          [&](const RepeatTask& work) { return "repeat " + std::visit(count_of, work.count); },
          [](const SignalTask& work) { return "signal " + work.event; },
          [](const AwaitTask& work) { return "await " + work.event; },
          [](const CopyTask&) { return "copy"; }, [](const FillTask&) { return "fill"; },
          [](const WhileTask&) { return "while"; }, [](const IfTask&) { return "if"; },
          [](const EmitTask&) { return "emit"; }, [](const SaveTask&) { return "save"; },
          [](const RestartTask&) { return "restart a child graph's data"; },
          [](const JoinTask&) { return "start or end of a child graph"; }},
      task.work);
}

// Nodes are numbered as their tasks are.
class TaskDescriber {
 public:
  TaskDescriber(const Graph& graph, size_t limit) : graph_(graph), limit_(limit) {}

  Diagram Run() && {
    Walk(graph_.body, std::nullopt, "");
    if (const size_t left = graph_.tasks.size() - diagram_.nodes.size(); left > 0) {
      diagram_.footnotes.push_back(absl::StrCat(left, " more tasks are not shown"));
    }
    if (edges_left_out_) diagram_.footnotes.emplace_back("some edges are not shown");
    return std::move(diagram_);
  }

 private:
  struct Users {
    std::vector<uint32_t> writers;  // Several if they reduce, or are in a branch's two bodies.
    std::vector<uint32_t> readers;
    std::optional<ReductionId> reducing;
    std::vector<uint32_t> before_reducing;
    std::vector<std::pair<uint32_t, Operand>> parts;  // The uses of views since the writers.
  };
  using AllUsers = absl::flat_hash_map<std::pair<VariableId, uint32_t>, Users>;

  void Walk(const std::vector<TaskId>& tasks, std::optional<TaskId> outer, std::string_view part) {
    for (const TaskId id : tasks) {
      if (Number(id) >= limit_) return;
      const Task& task = graph_.tasks[id];
      AddTask(id, outer, part, Number(tasks[0]));
      if (const auto* branch = std::get_if<IfTask>(&task.work)) {
        AllUsers other = users_;
        Walk(branch->then_body, id, "then");
        std::swap(other, users_);
        Walk(branch->else_body, id, "else");
        for (const auto& [piece, users] : other) {
          Merge(users.writers, users_[piece].writers);
          Merge(users.readers, users_[piece].readers);
          for (const auto& part : users.parts) {
            if (part.first > Number(id)) users_[piece].parts.push_back(part);
          }
        }
      } else {
        ForEachBody(task, [&](const std::vector<TaskId>& body) { Walk(body, id, "each pass"); });
      }
    }
  }

  static void Merge(const std::vector<uint32_t>& from, std::vector<uint32_t>& into) {
    into.insert(into.end(), from.begin(), from.end());
    SortUnique(into);
  }

  // Notes the use, and returns the tasks that it must wait for.
  std::vector<uint32_t> Use(uint32_t task, const Operand& use) {
    Users& users = users_[{use.data.variable, use.data.piece}];
    std::vector<uint32_t> of_parts = UsePart(task, use, users);
    if (use.view != ViewId{}) return of_parts;
    Merge(UseWhole(task, use, users), of_parts);
    return of_parts;
  }

  std::vector<uint32_t> UsePart(uint32_t task, const Operand& use, Users& users) const {
    const bool writes = use.access != Access::kRead;
    std::vector<uint32_t> earlier;
    for (const auto& [other, part] : users.parts) {
      if ((writes || part.access != Access::kRead) && graph_.MayMeet(use, part))
        earlier.push_back(other);
    }
    if (use.view == ViewId{}) return earlier;
    Merge(writes && !users.readers.empty() ? users.readers : users.writers, earlier);
    users.parts.emplace_back(task, use);
    return earlier;
  }

  static std::vector<uint32_t> UseWhole(uint32_t task, const Operand& use, Users& users) {
    if (use.access == Access::kRead) {
      users.reducing.reset();
      users.readers.push_back(task);
      return users.writers;
    }
    if (use.access == Access::kReduce && !use.reset && users.reducing == use.reduction) {
      users.writers.push_back(task);
      return users.before_reducing;
    }
    std::erase(users.readers, task);
    const std::vector<uint32_t> earlier = users.readers.empty() ? users.writers : users.readers;
    users = {.writers = {task}};
    if (use.access == Access::kReduce) users = {{task}, {}, use.reduction, earlier};
    return earlier;
  }

  void AddTask(TaskId id, std::optional<TaskId> outer, std::string_view part, uint32_t body_start) {
    const Task& task = graph_.tasks[id];
    uses_.assign(task.operands.begin(), task.operands.end());
    ForEachImpliedOperand(graph_, task, [&](const Operand& use) { uses_.push_back(use); });
    diagram_.nodes.push_back(NodeOf(id));
    if (outer) {
      diagram_.nodes.back().lines.push_back(absl::StrCat("in task ", Number(*outer), ", ", part));
    }

    absl::btree_map<uint32_t, std::string> edges;
    for (const TaskId earlier : task.after) edges[Number(earlier)];
    edges_left_out_ |= uses_.size() > kMaxUsesOfTask;
    uses_.resize(std::min(uses_.size(), kMaxUsesOfTask));
    for (const Operand& use : uses_) {
      for (const uint32_t earlier : Use(Number(id), use)) {
        if (earlier == Number(id)) continue;
        std::string& label = edges[earlier];
        absl::StrAppend(&label, label.empty() ? "" : ", ", graph_.PieceName(use.data));
      }
    }
    if (outer && edges.lower_bound(body_start) == edges.end()) {
      diagram_.edges.push_back({Number(*outer), Number(id), std::string(part), /*dashed=*/true});
    }
    for (; edges.size() > kMaxEdgesToTask; edges_left_out_ = true) edges.erase(edges.begin());
    for (auto& [earlier, label] : edges) {
      diagram_.edges.push_back({earlier, Number(id), label, /*dashed=*/label.empty()});
    }
  }

  Diagram::Node NodeOf(TaskId id) const {
    static constexpr auto kVerbs =
        std::to_array<std::string_view>({"reads ", "writes ", "updates ", "reduces "});
    const Task& task = graph_.tasks[id];
    Diagram::Node node;
    if (IsControl(task)) node.look = Diagram::Look::kControl;
    if (HoldsAny<CopyTask, FillTask>(task.work)) node.look = Diagram::Look::kMove;
    node.lines.push_back(absl::StrCat(graph_.NumberedTask(id), ": ", KindOf(graph_, task)));
    for (size_t access = 0; access < kVerbs.size(); ++access) {
      std::vector<std::string> names;
      size_t count = 0;
      for (const Operand& use : uses_) {
        if (Number(use.access) != access || ++count > kMaxListed) continue;
        names.push_back(graph_.OperandName(use));
      }
      if (count == 0) continue;
      node.lines.push_back(absl::StrCat(kVerbs[access], absl::StrJoin(names, ", ")));
      if (count > kMaxListed)
        absl::StrAppend(&node.lines.back(), " and ", count - kMaxListed, " more");
    }
    if (task.place) node.lines.push_back("at " + PlaceName(*task.place));
    if (const std::string& file = graph_.files[task.file]; !file.empty()) {
      node.lines.push_back(absl::StrCat(file.substr(file.rfind('/') + 1), ":", task.line));
    }
    return node;
  }

  const Graph& graph_;
  const size_t limit_;
  Diagram diagram_ = {.title = "Graph"};
  AllUsers users_;
  std::vector<Operand> uses_;  // Of the current task.
  bool edges_left_out_ = false;
};

}  // namespace

Diagram DescribeTasks(const Graph& graph, size_t limit) {
  return TaskDescriber(graph, limit).Run();
}

}  // namespace weft::explain
