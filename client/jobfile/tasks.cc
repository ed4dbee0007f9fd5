#include "client/jobfile/tasks.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/jobfile/work.h"

namespace weft::client {
namespace {

using Tasks = google::protobuf::RepeatedPtrField<v1::Task>;

constexpr std::string_view kCommonKeys = "name place path after";

struct Kind {
  std::string_view key;
  std::string_view keys;
  void (*read)(const Node&, Scope&, v1::Task&) = nullptr;  // Null for those that hold tasks.
};

constexpr Kind kKinds[] = {
    {"for_each", "for_each over use read write update reduce", ReadForEach},
    {"kernel", "kernel grid block shared args symbols cooperative cluster", ReadKernel},
    {"copy", "copy to", ReadCopy},
    {"fill", "fill value", ReadFill},
    {"call", "call args", ReadCall},
    {"capture", "capture args", ReadCapture},
    {"graph", "graph bind sizes params", ReadChildGraph},
    {"emit", "emit", ReadOneKey},
    {"save", "save", ReadOneKey},
    {"signal", "signal", ReadOneKey},
    {"await", "await", ReadOneKey},
    {"for", "for range tasks"},
    {"repeat", "repeat index tasks"},
    {"while", "while limit on_limit index tasks"},
    {"if", "if tasks else"},
};

const Kind& CheckedKind(const Node& node) {
  node.Map("a task, such as {for_each: \"x(i) = i;\", over: x, write: [x]}");
  const Kind* found = nullptr;
  for (const auto& [key, value] : node.entries) {
    const Kind* kind = std::ranges::find(kKinds, key->text, &Kind::key);
    if (kind == std::end(kKinds)) continue;
    if (found != nullptr) {
      key->Refuse(absl::StrCat("one task has both ", found->key, " and ", kind->key),
                  "start each task with a dash");
    }
    found = kind;
  }
  if (found != nullptr) {
    node.AllowOnly(found->keys, kCommonKeys);
    return *found;
  }
  std::vector<std::string_view> kinds;
  std::vector<std::string_view> keys = Words(kCommonKeys);
  for (const Kind& kind : kKinds) {
    kinds.push_back(kind.key);
    for (const std::string_view key : Words(kind.keys)) keys.push_back(key);
  }
  const std::string advice = "a task has one of " + absl::StrJoin(kinds, ", ");
  for (const auto& [key, value] : node.entries) {
    if (std::ranges::contains(keys, key->text)) continue;
    key->Refuse("unknown key " + Quoted(key->text), Suggest(key->text, kinds, advice));
  }
  node.Refuse("this task has no kind", advice);
}

const Node& Body(const Node& node) { return node.Need("tasks", "list the tasks inside"); }

struct Passes {
  int64_t begin;
  uint64_t count;
};

// The base of the two phases of loading: counting tasks, and expanding them.
class TaskWalker {
 protected:
  explicit TaskWalker(Scope& scope) : scope_(scope) {}

  // Adds the task's name to any error that its visit throws.
  template <typename Visit>
  void ForEachTask(const Node& list, const Visit& visit) {
    for (const Node* node : list.List("a list of tasks")) {
      try {
        visit(*node, KindOf(*node));
      } catch (Refusal& refusal) {
        Blame(*node, refusal);
        throw;
      }
    }
  }

  // Calls `visit` with each list inside a repeat, while or if.
  template <typename Visit>
  void ForEachBlock(const Node& node, const Visit& visit) {
    const Node* index = node.Find("index");
    const Node* otherwise = node.Find("else");
    if (index != nullptr) scope_.OpenLoop(*index, std::nullopt);
    if (otherwise == nullptr || node.Find("tasks")) visit(Body(node), /*is_else=*/false);
    if (otherwise != nullptr) visit(*otherwise, /*is_else=*/true);
    if (index != nullptr) scope_.CloseLoop();
  }

  Passes PassesOf(const Node& node) {
    const Node& range = node.Need("range", "give [BEGIN, END]; END is not included");
    const std::vector<const Node*> ends = range.Several();
    if (ends.empty() || ends.size() > 2) {
      range.Refuse("a range is [BEGIN, END]", "put an expression that has commas in quotes");
    }
    const int64_t begin = ends.size() == 2 ? Evaluate(*ends[0], scope_) : 0;
    const int64_t end = Evaluate(*ends.back(), scope_);
    const bool idle = Body(node).List("a list of tasks").empty();
    return {begin, end > begin && !idle ? static_cast<uint64_t>(end) - begin : 0};
  }

  const Kind& KindOf(const Node& node) {
    if (const auto known = kinds_.find(&node); known != kinds_.end()) return *known->second;
    const Kind& kind = CheckedKind(node);
    kinds_.emplace(&node, &kind);
    return kind;
  }

  Scope& scope_;

 private:
  void Blame(const Node& node, Refusal& refusal) {
    if (!refusal.subject.empty()) return;
    const Node* name = node.Find("name");
    const auto kind = kinds_.find(&node);
    if (name != nullptr) refusal.task = name->text;
    refusal.subject = name != nullptr        ? "task " + Quoted(name->text)
                      : kind == kinds_.end() ? "task"
                                             : absl::StrCat(kind->second->key, " task");
    std::vector<std::string> values;
    for (const auto& [variable, value] : scope_.variables()) {
      if (value) values.push_back(absl::StrCat(variable, " = ", *value));
    }
    if (!values.empty()) absl::StrAppend(&refusal.subject, " (", absl::StrJoin(values, ", "), ")");
  }

  absl::flat_hash_map<const Node*, const Kind*> kinds_;
};

// The first phase. A plain task is read once, and assumed to be as large in every iteration.
class TaskCounter : TaskWalker {
 public:
  explicit TaskCounter(Scope& scope) : TaskWalker(scope), loading_(scope.loading()) {}

  void CountList(const Node& list) {
    ForEachTask(list, [this](const Node& node, const Kind& kind) {
      if (kind.key == "for") return CountFor(node);
      const auto [bytes, fresh] = bytes_.try_emplace(&node, 0);
      if (fresh || kind.key == "graph") {
        v1::Task task;
        *task.mutable_location() = LocationOf(node);
        if (kind.read != nullptr) kind.read(node, scope_, task);
        task.clear_graph();  // A child counts itself.
        bytes->second = task.ByteSizeLong();
      }
      loading_.Count(node, {.tasks = 1, .bytes = bytes->second});
      if (kind.read != nullptr) return;
      ForEachBlock(node, [this](const Node& block, bool) { CountList(block); });
    });
  }

 private:
  void CountFor(const Node& node) {
    const auto [begin, passes] = PassesOf(node);
    const Node& range = *node.Find("range");
    // A long range takes as long to work out as several short ones.
    constexpr size_t kShortRange = 8;
    loading_.Count(range, {.passes = std::max<uint64_t>(passes == 0, TextOf(range) / kShortRange)});
    if (passes == 0) return;

    const Node& variable = *node.Find("for");
    const Node& body = Body(node);
    scope_.OpenLoop(variable, begin);
    const Amount before = loading_.amount();
    CountList(body);
    loading_.Count(range, {.passes = 1});
    const auto [varies, fresh] = varies_.try_emplace(&node, false);
    if (fresh) varies->second = AmountDependsOn(variable.text, body);
    if (varies->second) {
      loading_.Count(range, {.passes = passes - 1});
      for (uint64_t pass = 1; pass < passes; ++pass) {
        scope_.variables().back().value = begin + pass;
        CountList(body);
      }
      scope_.CloseLoop();
    } else {
      scope_.CloseLoop();
      loading_.Count(range, loading_.amount() - before, passes - 1);
    }
  }

  static size_t TextOf(const Node& range) {
    size_t bytes = range.text.size();
    for (const Node* end : range.items) bytes += end->text.size();
    return bytes;
  }

  static bool AmountDependsOn(const std::string& variable, const Node& list) {
    const auto names_it = [&](const Node* node) { return Mentions(node->text, variable); };
    for (const Node* task : list.items) {
      for (const auto& [key, value] : task->entries) {
        const std::string& word = key->text;
        if (word == "range" ? std::ranges::any_of(value->Several(), names_it)
            : word == "sizes" || word == "bind"
                ? std::ranges::any_of(value->entries, names_it, &Node::Entry::value)
                : (word == "tasks" || word == "else") && AmountDependsOn(variable, *value)) {
          return true;
        }
      }
    }
    return false;
  }

  Loading& loading_;
  absl::flat_hash_map<const Node*, uint64_t> bytes_;
  absl::flat_hash_map<const Node*, bool> varies_;  // Whether a loop's passes differ in amount.
};

class TaskReader : TaskWalker {
 public:
  explicit TaskReader(Scope& scope) : TaskWalker(scope) {}

  // `outer` has the common fields that the enclosing for loops hand down.
  void ReadList(const Node& list, const v1::Task& outer, Tasks& tasks) {
    ForEachTask(list, [&](const Node& node, const Kind& kind) { Read(node, kind, outer, tasks); });
  }

 private:
  void Read(const Node& node, const Kind& kind, const v1::Task& outer, Tasks& tasks) {
    v1::Task task = outer;
    ReadCommon(node, task);
    if (kind.key == "for") return ReadFor(node, task, tasks);

    *task.mutable_location() = LocationOf(node);
    const bool has_inner_tasks = kind.read == nullptr || kind.key == "graph";
    if (!has_inner_tasks) kind.read(node, scope_, task);
    scope_.loading().CountBytes(node, task.ByteSizeLong());  // Inner tasks count themselves.
    if (kind.key == "graph") kind.read(node, scope_, task);
    if (kind.key == "repeat") ReadRepeat(node, *task.mutable_repeat());
    if (kind.key == "while") ReadWhile(node, *task.mutable_while_loop());
    if (kind.key == "if") ReadIf(node, *task.mutable_branch());

    written_.insert(task.name());
    written_.insert(task.path());
    for (const std::string& loop : named_loops_) members_[loop].insert(task.name());
    *tasks.Add() = std::move(task);
  }

  void ReadCommon(const Node& node, v1::Task& task) {
    if (const Node* name = node.Find("name")) task.set_name(name->Text("the task's name"));
    if (const Node* place = node.Find("place")) task.set_place(ReadPlace(*place));
    if (const Node* path = node.Find("path")) task.set_path(path->Text("a path's name"));
    for (const Node* earlier : node.Section("after").Several()) {
      const std::string& name = earlier->Text("the name of an earlier task or of a path");
      const auto loop = members_.find(name);
      if (loop != members_.end()) {
        for (const std::string& member : loop->second) {
          if (member != name) task.add_after(member);
        }
      }
      // There is nothing to wait for in a loop that made no pass.
      if (written_.contains(name) || (loop == members_.end() && !skipped_.contains(name))) {
        task.add_after(name);
      }
    }
  }

  // Checks the keys of tasks that are never written out, and notes their names.
  void Skip(const Node& list) {
    if (!skipped_lists_.insert(&list).second) return;
    for (const Node* node : list.List("a list of tasks")) {
      KindOf(*node);
      for (const auto& [key, value] : node->entries) {
        if (key->text == "name" || key->text == "path") skipped_.insert(value->text);
        if (key->text == "tasks" || key->text == "else") Skip(*value);
      }
    }
  }

  void ReadFor(const Node& node, const v1::Task& common, Tasks& tasks) {
    const auto [begin, passes] = PassesOf(node);
    const Node& body = Body(node);
    const bool named = node.Find("name") != nullptr;
    if (named) named_loops_.push_back(common.name());
    scope_.OpenLoop(*node.Find("for"), begin);
    for (uint64_t pass = 0; pass < passes; ++pass) {
      scope_.variables().back().value = begin + pass;
      ReadList(body, common, tasks);
    }
    scope_.CloseLoop();
    if (named) named_loops_.pop_back();
    skipped_.insert(common.name());
    skipped_.insert(common.path());
    if (passes == 0) Skip(body);
  }

  // Returns the name of the loop's index.
  std::string ReadLoopBody(const Node& node, Tasks& tasks) {
    ForEachBlock(node, [&](const Node& block, bool) { ReadBlock(block, tasks); });
    const Node* index = node.Find("index");
    return index == nullptr ? "" : index->text;
  }

  // The task that holds the block stands for it in the enclosing for loops.
  void ReadBlock(const Node& list, Tasks& tasks) {
    std::vector<std::string> outer_loops = std::exchange(named_loops_, {});
    ReadList(list, {}, tasks);
    named_loops_ = std::move(outer_loops);
  }

  int64_t Count(const Node& node) {
    const int64_t count = Evaluate(node, scope_);
    if (count < 0) node.Refuse(absl::StrCat("a loop can't make ", count, " passes"));
    return count;
  }

  void ReadRepeat(const Node& node, v1::Repeat& repeat) {
    const Node& times = *node.Find("repeat");
    if (const std::optional<std::string> parameter = ParameterName(times, scope_)) {
      repeat.set_parameter(*parameter);
    } else if (v1::Expression count = ParseExpression(times, scope_); !count.has_number()) {
      *repeat.mutable_expression() = std::move(count);
    } else {
      repeat.set_count(Count(times));
    }
    repeat.set_index(ReadLoopBody(node, *repeat.mutable_tasks()));
  }

  void ReadWhile(const Node& node, v1::While& loop) {
    *loop.mutable_flag() = scope_.Data(*node.Find("while"));
    if (const Node* limit = node.Find("limit")) {
      loop.set_limit(Count(*limit));
      loop.set_limit_is_zero(loop.limit() == 0);
    }
    if (const Node* on_limit = node.Find("on_limit")) {
      loop.set_stop_at_limit(absl::EqualsIgnoreCase(on_limit->Text("fail or stop"), "stop"));
      if (!loop.stop_at_limit() && !absl::EqualsIgnoreCase(on_limit->text, "fail")) {
        on_limit->Refuse("on_limit can't be " + Quoted(on_limit->text), "use fail or stop");
      }
    }
    loop.set_index(ReadLoopBody(node, *loop.mutable_tasks()));
  }

  void ReadIf(const Node& node, v1::If& branch) {
    *branch.mutable_flag() = scope_.Data(*node.Find("if"));
    ForEachBlock(node, [&](const Node& block, bool is_else) {
      ReadBlock(block, *(is_else ? branch.mutable_else_tasks() : branch.mutable_tasks()));
    });
  }

  absl::flat_hash_set<std::string> written_;  // Names and paths of tasks.
  absl::flat_hash_set<std::string> skipped_;  // Those that may have no task.
  absl::flat_hash_set<const Node*> skipped_lists_;
  std::vector<std::string> named_loops_;                             // The open for loops.
  absl::flat_hash_map<std::string, std::set<std::string>> members_;  // Their tasks' names.
};

}  // namespace

void CountTasks(const Node& list, Scope& scope) { TaskCounter(scope).CountList(list); }

void ReadTasks(const Node& list, Scope& scope, v1::Graph& graph) {
  TaskReader(scope).ReadList(list, {}, *graph.mutable_tasks());
}

std::string ReadPlace(const Node& node) {
  const std::string place = absl::AsciiStrToLower(node.Text("a place: host or \"device:N\""));
  constexpr std::string_view kDevice = "device:";
  if (place != "host" && (!place.starts_with(kDevice) || place == kDevice ||
                          place.find_first_not_of("0123456789", kDevice.size()) != place.npos)) {
    node.Refuse("unknown place " + Quoted(node.text), "use host or device:N");
  }
  return place;
}

}  // namespace weft::client
