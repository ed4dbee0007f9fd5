// Walks the lists of tasks: their order and places, loops, branches and child graphs.

#include "server/daemon/check/check.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/memory/heap_budget.h"
#include "server/daemon/check/like_tasks.h"
#include "server/daemon/check/names.h"
#include "server/daemon/check/packed_tasks.h"
#include "server/daemon/check/source.h"
#include "server/daemon/check/task_checker.h"

namespace weft::check {
namespace {

using TaskList = google::protobuf::RepeatedPtrField<v1::Task>;

constexpr int64_t kDefaultWhileLimit = 1'000'000;

// What the tasks around a list pass on to it.
struct Surroundings {
  std::optional<Place> place;
  std::optional<TaskId> start;  // Of the child graph that the list is the top level of.
  uint32_t loops = 0;
  uint32_t nesting = 0;
};

class Walker {
 public:
  explicit Walker(GraphBuilder& builder) : builder_(builder), graph_(builder.graph()) {}

  // Checks the tasks at the top level of the scope's graph.
  absl::Status CheckOwnTasks(Scope& scope, const Surroundings& around, std::vector<TaskId>& body) {
    WEFT_RETURN_IF_ERROR(CheckTasks(scope, scope.message.tasks(), around, body));
    int position = scope.message.tasks_size();
    LikeTasks like(builder_, scope);
    return ForEachPackedTask(scope.message, [&](std::string_view wire) {
      ++position;
      const auto check = [&](const v1::Task& task, const LikeTasks* matched) {
        TaskChecker checker(builder_, scope, task, position);
        return CheckTask(checker, around, body, matched);
      };
      const v1::Task* const heading = like.Match(wire);
      const absl::Status as_its_model = heading ? check(*heading, &like) : absl::OkStatus();
      if (heading && as_its_model.ok()) return as_its_model;
      // An error is worded from the whole message.
      WEFT_RETURN_IF_ERROR(
          WithParsedTask(wire, [&](const v1::Task& task) { return check(task, nullptr); }));
      like.Learn(body.back());
      return as_its_model;
    });
  }

 private:
  absl::Status CheckTasks(Scope& scope, const TaskList& tasks, const Surroundings& around,
                          std::vector<TaskId>& body) {
    for (int index = 0; index < tasks.size(); ++index) {
      TaskChecker checker(builder_, scope, tasks[index], index + 1);
      WEFT_RETURN_IF_ERROR(CheckTask(checker, around, body));
    }
    return absl::OkStatus();
  }

  // With `matched`, the task's work is its model's.
  absl::Status CheckTask(TaskChecker& checker, const Surroundings& around,
                         std::vector<TaskId>& body, const LikeTasks* matched = nullptr) {
    const v1::Task& message = checker.message();
    if (message.name().size() > kMaxNameBytes) {
      return checker.Refuse(absl::StrCat("has a name of over ", kMaxNameBytes, " bytes"));
    }
    WEFT_RETURN_IF_ERROR(SetPlace(checker, around));
    WEFT_RETURN_IF_ERROR(SetAfter(checker, around, body));
    if (graph_.device_launch) WEFT_RETURN_IF_ERROR(CheckDeviceLaunch(checker));
    if (matched != nullptr) {
      matched->CopyWork(checker.task());
      WEFT_RETURN_IF_ERROR(checker.FinishOperands());
      Add(std::move(checker.task()), body);
    } else if (message.has_graph()) {
      WEFT_RETURN_IF_ERROR(Inline(checker, around, body));
    } else {
      const TaskId id = Add({}, body);  // Before the tasks of its own body.
      WEFT_RETURN_IF_ERROR(CheckWork(checker, around));
      WEFT_RETURN_IF_ERROR(checker.FinishOperands());
      graph_.tasks[id] = std::move(checker.task());
    }
    Scope& scope = checker.scope();
    if (!message.name().empty()) scope.named_tasks[message.name()].push_back(body.back());
    if (!message.path().empty()) scope.path_ends[message.path()] = body.back();
    return absl::OkStatus();
  }

  TaskId Add(Task&& task, std::vector<TaskId>& body) {
    body.push_back(graph_.tasks.NextId());
    HeapBudget::Check();
    graph_.tasks.push_back(std::move(task));
    return body.back();
  }

  // A task that stands for part of the one being checked.
  static Task PartOf(TaskChecker& checker, decltype(Task::work) work, std::vector<TaskId> after) {
    const Task& whole = checker.task();
    return {.work = std::move(work),
            .place = whole.place,
            .after = std::move(after),
            .name = whole.name,
            .file = whole.file,
            .line = whole.line};
  }

  absl::Status SetPlace(TaskChecker& checker, const Surroundings& around) {
    const v1::Task& message = checker.message();
    std::optional<Place>& place = checker.task().place = around.place;
    if (!message.place().empty()) {
      const absl::StatusOr<Place> own = ToPlace(message.place(), builder_.catalog().DeviceCount());
      if (!own.ok()) return checker.Refuse(own.status().message());
      place = *own;
    } else if (!message.path().empty()) {
      const auto& path_places = checker.scope().path_places;
      const auto found = path_places.find(message.path());
      if (found != path_places.end()) place = found->second;
    }
    return absl::OkStatus();
  }

  absl::Status SetAfter(TaskChecker& checker, const Surroundings& around,
                        std::vector<TaskId>& body) {
    // Beyond this, the tasks of one name are joined once, rather than listed for each that waits.
    constexpr size_t kMaxListed = 4;
    Scope& scope = checker.scope();
    std::vector<TaskId>& after = checker.task().after;
    const auto follow_path = [&](std::string_view path) {
      const auto end = scope.path_ends.find(path);
      if (end != scope.path_ends.end()) after.push_back(end->second);
      return end != scope.path_ends.end() || scope.path_places.contains(path);
    };
    if (around.start) after.push_back(*around.start);
    if (!checker.message().path().empty()) follow_path(checker.message().path());
    for (const std::string& name : checker.message().after()) {
      const bool is_path = follow_path(name);
      if (const auto named = scope.named_tasks.find(name); named != scope.named_tasks.end()) {
        std::vector<TaskId>& tasks = named->second;
        if (tasks.size() > kMaxListed) tasks = {Add(PartOf(checker, JoinTask{}, tasks), body)};
        after.insert(after.end(), tasks.begin(), tasks.end());
      } else if (!is_path) {
        return checker.Refuse(
            absl::StrCat("comes after ", Quote(name), ", which is no earlier task or path"),
            Suggestion(name)
                .Among(scope.named_tasks)
                .Among(scope.path_ends)
                .Or("a task can only wait for those written before it"));
      }
    }
    std::ranges::sort(after);
    after.erase(std::ranges::unique(after).begin(), after.end());
    return absl::OkStatus();
  }

  absl::Status CheckDeviceLaunch(TaskChecker& checker) {
    const v1::Task& message = checker.message();
    const auto refuse = [&](std::string_view what) {
      return checker.Refuse(absl::StrCat(what, ", which a device_launch graph can't have"),
                            "keep to straight-line work on one device, or drop device_launch");
    };
    if (message.has_repeat() || message.has_while_loop()) return refuse("is a loop");
    if (message.has_branch()) return refuse("is a branch");
    if (message.has_signal() || message.has_await()) return refuse("uses an event");
    if (message.has_emit()) return refuse("is an emit");
    if (message.has_save()) return refuse("is a save");
    const std::optional<Place> place = checker.task().place;
    if (!place) return absl::OkStatus();
    if (place == Place::kHost) return refuse("is placed at the host");
    if (only_device_.value_or(*place) != place) return refuse("uses a second device");
    only_device_ = place;
    return absl::OkStatus();
  }

  absl::Status CheckWork(TaskChecker& checker, const Surroundings& around) {
    const v1::Task& message = checker.message();
    switch (message.kind_case()) {
      case v1::Task::kForEach:
        return CheckForEach(checker, message.for_each());
      case v1::Task::kKernel:
        return CheckKernel(checker, message.kernel());
      case v1::Task::kCopy:
        return CheckCopy(checker, message.copy());
      case v1::Task::kFill:
        return CheckFill(checker, message.fill());
      case v1::Task::kCall:
        return CheckCall(checker, message.call());
      case v1::Task::kCapture:
        return CheckCapture(checker, message.capture());
      case v1::Task::kEmit:
        return CheckEmit(checker, message.emit());
      case v1::Task::kSave:
        return CheckSave(checker, message.save());
      case v1::Task::kRepeat:
        return CheckRepeat(checker, message.repeat(), around);
      case v1::Task::kWhileLoop:
        return CheckWhile(checker, message.while_loop(), around);
      case v1::Task::kBranch:
        return CheckIf(checker, message.branch(), around);
      case v1::Task::kSignal:
        return CheckEvent<SignalTask>(checker, message.signal());
      case v1::Task::kAwait:
        return CheckEvent<AwaitTask>(checker, message.await());
      default:
        return checker.Refuse("has no kind", "make it a for_each, kernel, copy, fill or the like");
    }
  }

  template <typename Work>
  static absl::Status CheckEvent(TaskChecker& checker, const std::string& event) {
    if (const absl::Status status = CheckName("event", event); !status.ok()) {
      return checker.Refuse(absl::StrCat("has a bad event: ", status.message()));
    }
    checker.task().work = Work{event};
    return absl::OkStatus();
  }

  // `index` is null unless it is the body of a loop.
  absl::Status CheckBody(TaskChecker& checker, const TaskList& tasks, const std::string* index,
                         const Surroundings& around, std::vector<TaskId>& body,
                         int64_t most_passes = INT64_MAX) {
    if (around.nesting == kMaxNesting) {
      return checker.Refuse(absl::StrCat("nests loops and branches over ", kMaxNesting, " deep"),
                            "flatten some of them");
    }
    Scope& scope = checker.scope();
    const bool indexed = index != nullptr && !index->empty();
    if (indexed) {
      if (!IsIdentifier(*index)) {
        return checker.Refuse(
            absl::StrCat("calls its index ", Quote(*index), ", which C++ doesn't allow"),
            "use letters, digits and _, and no keyword");
      }
      scope.loop_indices.emplace_back(
          *index, NamedValue{DType::kI64, NamedValue::LoopIndex{around.loops, most_passes}});
      const auto* repeat = std::get_if<RepeatTask>(&checker.task().work);
      std::get<NamedValue::LoopIndex>(scope.loop_indices.back().second.source).has_late_count =
          repeat != nullptr && std::holds_alternative<FormulaId>(repeat->count);
    }
    const Surroundings inner{.place = checker.task().place,
                             .loops = around.loops + (index != nullptr ? 1 : 0),
                             .nesting = around.nesting + 1};
    WEFT_RETURN_IF_ERROR(CheckTasks(scope, tasks, inner, body));
    if (indexed) scope.loop_indices.pop_back();
    return absl::OkStatus();
  }

  absl::StatusOr<LoopCount> Count(TaskChecker& checker, const v1::Repeat& message) {
    Term count = {message.count()};
    if (message.has_parameter()) {
      WEFT_ASSIGN_OR_RETURN(const NamedValue value, checker.FindValue(message.parameter()));
      if (!IsInteger(value.dtype)) {
        return checker.Refuse(absl::StrCat("repeats ", Quote(message.parameter()),
                                           " times, which is not an integer parameter"),
                              "give a number, or a parameter of a dtype such as i64");
      }
      if (const auto* parameter = std::get_if<ParameterId>(&value.source)) {
        builder_.checked().interface.counts.push_back(*parameter);
        return *parameter;
      }
      WEFT_ASSIGN_OR_RETURN(count, checker.ToTerm(message.parameter()));
    } else if (message.has_expression()) {
      WEFT_ASSIGN_OR_RETURN(count, checker.ToTerm(message.expression()));
      WEFT_RETURN_IF_ERROR(checker.RefuseScalars("its count"));
      count = builder_.formulas().Max(count, {0});
    } else if (!message.has_count()) {
      return checker.Refuse("doesn't say how often to repeat", "give a count or a parameter");
    }
    if (!count.is_known()) return count.formula;
    if (count.number >= 0) return count.number;
    return checker.Refuse(absl::StrCat("repeats ", count.number, " times"),
                          "a count is at least 0");
  }

  absl::Status CheckRepeat(TaskChecker& checker, const v1::Repeat& message,
                           const Surroundings& around) {
    auto& work = checker.task().work.emplace<RepeatTask>();
    WEFT_ASSIGN_OR_RETURN(work.count, Count(checker, message));
    const int64_t most = std::visit(
        Overloaded{[](int64_t count) { return count; }, [](ParameterId) { return INT64_MAX; },
                   [&](FormulaId id) { return graph_.formulas.nodes[id].bounds.most; }},
        work.count);
    return CheckBody(checker, message.tasks(), &message.index(), around, work.body, most);
  }

  static absl::StatusOr<PieceRef> Flag(TaskChecker& checker, const v1::DataRef& ref, ViewId& view) {
    WEFT_ASSIGN_OR_RETURN(const NamedData data, checker.Find(ref));
    WEFT_ASSIGN_OR_RETURN(const DenseArray flag, checker.Dense(data));
    const DType dtype = flag.type->dtype;
    WEFT_RETURN_IF_ERROR(checker.RefuseScalars("the slice that it tests"));
    if (ElementCount(flag.shape) == 1 && !IsComplex(dtype) && dtype != DType::kStruct &&
        (!data.view || data.view->has_known_shape())) {
      view = checker.Keep(data);
      return flag.piece;
    }
    return checker.Refuse(absl::StrCat("tests ", flag.Describe()),
                          "a flag is one bool, integer or real number", flag.name);
  }

  absl::Status CheckWhile(TaskChecker& checker, const v1::While& message,
                          const Surroundings& around) {
    if (message.limit() < 0) {
      return checker.Refuse(absl::StrCat("has the limit ", message.limit()),
                            "a limit is at least 0");
    }
    auto& work = checker.task().work.emplace<WhileTask>();
    WEFT_ASSIGN_OR_RETURN(work.flag, Flag(checker, message.flag(), work.flag_view));
    work.limit =
        message.limit() != 0 || message.limit_is_zero() ? message.limit() : kDefaultWhileLimit;
    work.stop_at_limit = message.stop_at_limit();
    return CheckBody(checker, message.tasks(), &message.index(), around, work.body, work.limit);
  }

  absl::Status CheckIf(TaskChecker& checker, const v1::If& message, const Surroundings& around) {
    auto& work = checker.task().work.emplace<IfTask>();
    WEFT_ASSIGN_OR_RETURN(work.flag, Flag(checker, message.flag(), work.flag_view));
    WEFT_RETURN_IF_ERROR(CheckBody(checker, message.tasks(), nullptr, around, work.then_body));
    return CheckBody(checker, message.else_tasks(), nullptr, around, work.else_body);
  }

  absl::Status Inline(TaskChecker& checker, const Surroundings& around, std::vector<TaskId>& body) {
    const v1::ChildGraph& message = checker.message().graph();
    if (message.source_case() == v1::ChildGraph::SOURCE_NOT_SET) {
      return checker.Refuse("names no child graph", "give a graph, or the id of a registered one");
    }
    const GraphSource& outer = checker.scope().source;
    const GraphSource& source = message.has_id() ? *outer.graphs.at(message.id()) : outer;
    Scope scope{.message = message.has_id() ? source.message : message.graph(), .source = source};
    WEFT_ASSIGN_OR_RETURN(const Scope::Given given, CheckGiven(checker, message, scope.message));
    if (const absl::Status status = Declare(builder_, scope, &given); !status.ok()) {
      return checker.Refuse("can't use its child graph", status.message(), DetailsOf(status).data);
    }

    // Each use of a child graph has its own variables, so only a loop can use them twice.
    if (around.loops > 0) {
      for (const VariableId variable : scope.own_variables) {
        Add(PartOf(checker, RestartTask{variable}, {}), body);
      }
    }
    const size_t first = body.size();
    Surroundings inner{
        .place = checker.task().place, .loops = around.loops, .nesting = around.nesting};
    if (!checker.task().after.empty()) {
      inner.start = Add(PartOf(checker, JoinTask{}, checker.task().after), body);
    }
    WEFT_RETURN_IF_ERROR(CheckOwnTasks(scope, inner, body));
    if (!checker.message().name().empty() || !checker.message().path().empty()) {
      Add(PartOf(checker, JoinTask{}, {body.begin() + first, body.end()}), body);
    }
    return absl::OkStatus();
  }

  GraphBuilder& builder_;
  Graph& graph_;
  std::optional<Place> only_device_;  // Of a device_launch graph.
};

}  // namespace

absl::StatusOr<std::vector<VariableId>> GraphInterface::FindOutputs(
    const google::protobuf::RepeatedPtrField<std::string>& names) const {
  std::vector<VariableId> variables;
  absl::flat_hash_set<VariableId> seen;
  for (const std::string& name : names) {
    const auto refuse = [&](std::string_view problem, std::string_view advice) {
      return MakeError(absl::StatusCode::kInvalidArgument, {.data = name},
                       absl::StrCat("the output ", Quote(name), problem), advice);
    };
    const auto found = data.find(name);
    if (found == data.end()) {
      return refuse(" is not declared", Suggestion(name).Among(data).Or("declare it under data"));
    }
    if (found->second.kind == Data::Kind::kToken) {
      return refuse(" is a token, which has no value", "leave it out of the outputs");
    }
    for (const VariableId variable : found->second.variables) {
      if (seen.insert(variable).second) variables.push_back(variable);
    }
  }
  return variables;
}

absl::StatusOr<CheckedGraph> CheckGraph(v1::Graph message, const Catalog& catalog) {
  CheckedGraph checked;
  WEFT_ASSIGN_OR_RETURN(checked.source, Link(std::move(message), catalog));
  Scope scope{.message = checked.source->message, .source = *checked.source};
  checked.graph.device_launch = scope.message.device_launch();
  checked.graph.tasks.reserve(scope.message.tasks_size() + CountPackedTasks(scope.message));

  GraphBuilder builder(checked, catalog);
  WEFT_RETURN_IF_ERROR(Declare(builder, scope, nullptr));
  WEFT_RETURN_IF_ERROR(Walker(builder).CheckOwnTasks(scope, {}, checked.graph.body));
  builder.Finish();

  GraphInterface& interface = checked.interface;
  for (const auto& [name, named] : scope.data) {
    GraphInterface::Data& data = interface.data[name] = {.kind = named.kind};
    if (named.kind != NamedData::Kind::kBundle) data.variables.push_back(named.variable);
    for (const auto& member : named.members) data.variables.push_back(member.data->variable);
  }
  WEFT_ASSIGN_OR_RETURN(interface.outputs, interface.FindOutputs(scope.message.outputs()));
  return checked;
}

}  // namespace weft::check
