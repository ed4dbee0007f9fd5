#include "tests/random/scenario.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::test {
namespace {

using Kind = Action::Kind;
using TaskList = google::protobuf::RepeatedPtrField<v1::Task>;

v1::RunOptions RandomOptions(Dice& dice, const Setting& setting, const v1::Graph& graph,
                             const std::vector<Variable>& stored) {
  v1::RunOptions options;
  const bool rebinds = dice.OneIn(2);
  const bool has_inputs = dice.OneIn(3);
  for (const v1::Data& data : graph.data()) {
    if (!data.has_layout() || data.layout().dtype() == v1::F32) continue;
    std::vector<std::string> alike;
    for (const Variable& variable : stored) {
      if (variable.layout.SerializeAsString() == data.layout().SerializeAsString()) {
        alike.push_back(variable.name);
      }
    }
    if (rebinds && !alike.empty() && dice.OneIn(5)) {
      (*options.mutable_bindings())[data.name()].set_name(dice.Among(alike));
    } else if (has_inputs && !data.has_stored() && dice.OneIn(4)) {
      (*options.mutable_inputs())[data.name()] = RandomBytes(dice, data.layout());
    }
  }
  if (dice.OneIn(4)) {
    v1::RunOptions::Outputs& outputs = *options.mutable_outputs();
    for (const std::string& name : graph.outputs()) {
      if (dice.OneIn(5)) outputs.add_names(name);
    }
  }
  for (const char* pass : {"fuse", "batch", "chain", "prune", "unroll", "loops", "reshape",
                           "overlap", "merge", "tile"}) {
    if (dice.OneIn(4)) options.add_disabled_passes(pass);
  }
  options.set_check(setting.has_spare_room && dice.OneIn(10));
  options.set_atomic(setting.has_spare_room && dice.OneIn(8));
  return options;
}

// Most often one that has not been run yet.
size_t PickGraph(Dice& dice, const Scenario& scenario) {
  size_t fresh = 0;
  for (const Action& action : scenario.actions) {
    if (action.kind <= Kind::kRunAndCancel) fresh = std::max(fresh, action.target + 1);
  }
  const bool repeats = fresh == scenario.graphs.size() || (fresh > 0 && dice.OneIn(5));
  return repeats ? static_cast<size_t>(dice.Between(0, static_cast<int64_t>(fresh) - 1)) : fresh;
}

void AddRuns(Dice& dice, const Setting& setting, Scenario& scenario) {
  Action run{Kind::kRun, PickGraph(dice, scenario)};
  const auto earlier = std::ranges::find_if(scenario.actions, [&](const Action& action) {
    return action.kind == Kind::kRun && action.target == run.target;
  });
  run.options = earlier != scenario.actions.end() && dice.OneIn(2)
                    ? earlier->options
                    : RandomOptions(dice, setting, scenario.graphs[run.target], scenario.stored);
  for (int64_t left = dice.Among({1, 1, 2, 4}); left > 0; --left) {
    if (!dice.OneIn(3)) SetRandomParameters(dice, run.options);
    for (auto& [name, bytes] : *run.options.mutable_inputs()) {
      if (!bytes.empty()) ++bytes[0];
    }
    run.kind = dice.OneIn(25) ? Kind::kRunAndCancel : Kind::kRun;
    run.seed = dice.Bits();
    scenario.actions.push_back(run);
  }
  if (setting.kills_worker && dice.OneIn(20)) {
    scenario.actions.push_back({.kind = Kind::kKillWorker, .seed = dice.Bits()});
  }
}

std::string OneLine(const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetTruncateStringFieldLongerThan(80);
  std::string text;
  printer.PrintToString(message, &text);
  return text;
}

std::vector<TaskList*> BodiesOf(v1::Task& task) {
  if (task.has_repeat()) return {task.mutable_repeat()->mutable_tasks()};
  if (task.has_while_loop()) return {task.mutable_while_loop()->mutable_tasks()};
  if (task.has_graph()) return {task.mutable_graph()->mutable_graph()->mutable_tasks()};
  if (!task.has_branch()) return {};
  return {task.mutable_branch()->mutable_tasks(), task.mutable_branch()->mutable_else_tasks()};
}

void DescribeGraph(v1::Graph graph, const std::string& indent, std::string& text);

void DescribeTasks(TaskList tasks, const std::string& indent, std::string& text) {
  for (v1::Task& task : tasks) {
    std::string inner;
    if (task.has_graph()) {
      DescribeGraph(task.graph().graph(), indent + "  ", inner);
      task.mutable_graph()->clear_graph();
    } else {
      for (TaskList* body : BodiesOf(task)) {
        if (body == &task.branch().else_tasks() && !body->empty()) {
          absl::StrAppend(&inner, indent, "else\n");
        }
        DescribeTasks(std::exchange(*body, {}), indent + "  ", inner);
      }
    }
    absl::StrAppend(&text, indent, OneLine(task), "\n", inner);
  }
}

void DescribeGraph(v1::Graph graph, const std::string& indent, std::string& text) {
  std::string tasks;
  DescribeTasks(graph.tasks(), indent, tasks);
  for (v1::Data& data : *graph.mutable_data()) {
    if (data.values().size() > 8) data.set_values("...");
    if (tasks.contains('"' + data.name() + '"') ||
        std::ranges::contains(graph.outputs(), data.name())) {
      absl::StrAppend(&text, indent, "data ", OneLine(data), "\n");
    }
  }
  graph.clear_modules();
  graph.clear_operators();
  graph.clear_data();
  graph.clear_tasks();
  absl::StrAppend(&text, tasks, indent, OneLine(graph), "\n");
}

template <typename List, typename Keep>
void RemoveWhile(List& list, const std::function<bool()>& fails, Keep keep) {
  for (size_t at = list.size(); at-- > 0;) {
    if (keep(list[at])) continue;
    List before = list;
    list.erase(list.begin() + at);
    if (!fails()) list = std::move(before);
  }
}

void ShrinkTasks(TaskList& tasks, const std::function<bool()>& fails) {
  // An await without its signal would never end.
  const bool awaits = std::ranges::any_of(tasks, &v1::Task::has_await);
  RemoveWhile(tasks, fails, [&](const v1::Task& task) { return awaits && task.has_signal(); });
  for (v1::Task& task : tasks) {
    for (TaskList* body : BodiesOf(task)) ShrinkTasks(*body, fails);
  }
}

}  // namespace

Scenario RandomScenario(uint64_t seed, const Setting& setting) {
  Dice dice(seed);
  Scenario scenario;
  for (int64_t layouts = dice.Between(2, 4); layouts > 0; --layouts) {
    const Type type = dice.OneIn(8) ? Type::kAffine : Type::kWord;
    const int rank =
        type == Type::kWord ? dice.Among({0, 1, 1, 1, 2, 2, 3, 4}) : dice.Between(0, 1);
    const v1::Layout layout = RandomLayout(dice, type, rank, setting.limits.piece_bytes);
    for (int64_t alike = dice.Between(1, 3); alike > 0; --alike) {
      const size_t number = scenario.stored.size();
      scenario.stored.push_back({absl::StrCat(setting.prefix, "s", number), type, layout});
      if (!dice.OneIn(20)) scenario.actions.push_back({Kind::kUpload, number, {}, dice.Bits()});
    }
  }
  for (int count = 0; count < setting.graphs; ++count) {
    scenario.graphs.push_back(
        RandomGraph(dice, setting.limits, dice.Among({3, 8, 15, 30}), scenario.stored));
  }
  for (int left = 16; left > 0; --left) {
    if (!dice.OneIn(3)) AddRuns(dice, setting, scenario);
    Kind kind = dice.Among({Kind::kUpload, Kind::kDownload, Kind::kRepair, Kind::kSettle});
    if (dice.OneIn(12)) kind = dice.OneIn(4) ? Kind::kFreeze : Kind::kRenew;
    const size_t data = dice.Between(0, scenario.stored.size() - 1);
    if (!dice.OneIn(3)) scenario.actions.push_back({kind, data, {}, dice.Bits()});
  }
  return scenario;
}

std::string Describe(const Scenario& scenario) {
  constexpr const char* kVerbs[] = {"run graph ",      "run and cancel graph ",
                                    "kill the worker", "upload s",
                                    "download s",      "renew s",
                                    "freeze s",        "repair",
                                    "settle"};
  std::string text;
  for (const Variable& data : scenario.stored) {
    absl::StrAppend(&text, "stored ", data.name, " ", OneLine(data.layout), "\n");
  }
  std::set<size_t> graphs;
  for (Action action : scenario.actions) {
    if (action.kind <= Kind::kRunAndCancel) graphs.insert(action.target);
    for (auto& [name, bytes] : *action.options.mutable_inputs()) bytes = "...";
    const bool has_target = action.kind != Kind::kKillWorker && action.kind < Kind::kRepair;
    absl::StrAppend(&text, kVerbs[static_cast<int>(action.kind)],
                    has_target ? absl::StrCat(action.target, " ") : "", OneLine(action.options),
                    "\n");
  }
  for (const size_t graph : graphs) {
    absl::StrAppend(&text, "graph ", graph, "\n");
    DescribeGraph(scenario.graphs[graph], "  ", text);
  }
  return text;
}

Scenario Shrink(Scenario scenario, const std::function<bool(const Scenario&)>& fails) {
  const std::function<bool()> still_fails = [&] { return fails(scenario); };
  const auto none = [](const auto&) { return false; };
  for (int round = 0; round < 2; ++round) {
    RemoveWhile(scenario.actions, still_fails, none);
    for (v1::Graph& graph : scenario.graphs) {
      v1::Graph before = graph;
      graph.clear_tasks();
      graph.clear_outputs();
      if (still_fails()) continue;
      graph = std::move(before);
      RemoveWhile(*graph.mutable_outputs(), still_fails, none);
      ShrinkTasks(*graph.mutable_tasks(), still_fails);
    }
  }
  return scenario;
}

}  // namespace weft::test
