// Declarations, order, places, control flow and child graphs.

#include "server/daemon/check/check.h"

#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "server/daemon/check/testing.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

using Faults = std::vector<std::pair<std::string, std::string>>;

TEST(Declarations, AnEmptyGraphIsLegal) { EXPECT_TRUE(Checked("").graph.tasks.empty()); }

TEST(Declarations, AreRefusedWithTheirFault) {
  for (const auto& [graph, fault] : Faults{
           {"data {name: 'x' token: true} data {name: 'x' token: true}", "earlier declaration"},
           {"sizes {name: 'n'} parameters {name: 'n' dtype: I32}", "earlier declaration"},
           {"data {token: true}", "has no name"},
           {"data {name: 'x' location {file: 'f' line: 3}}", "f:3: data \"x\": it needs a dtype"},
           {"data {name: 'x' layout {dtype: U8} fill {integer: 300}}", "300 doesn't fit u8"},
           {"data {name: 'x' layout {dtype: I32} values: 'ab'}", "2 bytes of values"},
           {"data {name: 'x' stored {name: 'missing'}}", "no such data"},
           {"data {name: 'S' bundle {members: 'v'}}", "\"S.v\" is not an array"},
           {"operators {name: 'sum' identity: '0' combine: 'a'}", "is built in"},
           {"operators {name: 'o' identity: '0' init_kernel: 'k'}", "either two expressions"},
           {"modules {id: 4}", "no module 4"},
           {"modules {source: '' defines {key: 'A' value: '1\\n#x'}}", "several lines"},
           {"path_places {key: 'p' value: 'gpu'}", "not a place"},
           {"data {name: 'total' layout {dtype: U8}} outputs: 'totl'", "did you mean \"total\""},
           {"data {name: 'go' token: true} outputs: 'go'", "is a token"}}) {
    EXPECT_THAT(Refusal(graph), HasSubstr(fault)) << graph;
  }
}

TEST(Structure, LeavesOutValuesStoredNamesAndDefaults) {
  const auto graph = [](std::string_view values, std::string_view stored, int value, int fill) {
    return Checked(absl::StrCat("data {name: 'v' layout {dtype: U8} values: '", values, "'}",
                                "data {name: 'w' layout {dtype: U8} stored {name: '", stored, "'}}",
                                "parameters {name: 'a' dtype: U8 value {integer: ", value, "}}",
                                "tasks {fill {target {data {name: 'v'}} value {integer: ", fill,
                                "}}}"))
        .graph;
  };
  EXPECT_TRUE(AreAlike(graph("a", "one", 1, 5), graph("b", "two", 2, 5)));
  EXPECT_FALSE(AreAlike(graph("a", "one", 1, 5), graph("a", "one", 1, 6)));
}

TEST(Order, ComesFromPathsAndNames) {
  EXPECT_EQ(ToText(Checked(R"(
    path_places {key: 'p' value: 'device:1'}
    tasks {path: 'p' signal: 'e'}
    tasks {name: 'n' signal: 'e'}
    tasks {path: 'p' place: 'host' repeat {count: 0 tasks {name: 'n' signal: 'e'}
                                                    tasks {path: 'p' signal: 'e'}}}
    tasks {after: ['n', 'p'] signal: 'e'})")
                       .graph),
            "0: signal at device:1\n"
            "1: signal \"n\"\n"
            "2: repeat at host after(0)\n"
            "  3: signal \"n\" at host\n"
            "  4: signal at device:1 after(0)\n"
            "5: signal after(1) after(2) after(3)\n");
}

TEST(Order, ManyTasksAfterManyTakeFewEdges) {
  constexpr int kEach = 1000;
  v1::Graph message;
  for (int i = 0; i < kEach; ++i) *message.add_tasks() = Parse<v1::Task>("name: 'n' signal: 'e'");
  for (int i = 0; i < kEach; ++i) *message.add_tasks() = Parse<v1::Task>("after: 'n' signal: 'e'");
  const Graph graph = CheckGraph(message, FakeCatalog())->graph;
  EXPECT_EQ(graph.tasks[TaskId{kEach}].after.size(), kEach);
  EXPECT_THAT(graph.tasks.back().after, ElementsAre(TaskId{kEach}));
}

TEST(Tasks, AreRefusedWithTheirFault) {
  for (const auto& [task, fault] :
       Faults{{"", "the task (number 1) has no kind"},
              {"after: 'later' signal: 'e'} tasks {name: 'later' signal: 'e'", "no earlier task"},
              {"name: 'l' repeat {count: 1 tasks {after: 'l' signal: 'e'}}", "no earlier task"},
              {"place: 'device:2' signal: 'e'", "the daemon has 2 devices"},
              {"await: ''", "has no name"},
              {"repeat {count: -1}", "repeats -1 times"},
              {"repeat {parameter: 'a'}", "not an integer parameter"},
              {"repeat {count: 1 index: 'a b'}", "doesn't allow"},
              {"while_loop {flag {name: 'x'} limit: 1}", "tests \"x\", which is f32[2]"},
              {"graph {id: 9}", "no graph 9"}}) {
    EXPECT_THAT(Refusal("parameters {name: 'a' dtype: F32}"
                        "data {name: 'x' layout {dtype: F32 shape: 2}} tasks {" +
                        task + "}"),
                HasSubstr(fault))
        << task;
  }
}

TEST(Nesting, IsLimited) {
  std::string loops;
  for (uint32_t i = 0; i < kMaxNesting; ++i) loops = "tasks {repeat {count: 1 " + loops + "}}";
  EXPECT_EQ(Refusal(loops), "");
  EXPECT_THAT(Refusal("tasks {repeat {count: 1 " + loops + "}}"), HasSubstr("over 32 deep"));
}

TEST(DeviceLaunch, TakesOnlyStraightLineWorkOnOneDevice) {
  const std::string start = "device_launch: true data {name: 't' layout {dtype: U8}} ";
  const std::string first = "tasks {place: 'device:1' for_each {}} tasks {for_each {}} ";
  EXPECT_EQ(Refusal(start + first), "");
  for (const char* task : {"signal: 'e'", "emit {name: 't'}", "repeat {count: 1}",
                           "branch {flag {name: 't'}}", "place: 'host' for_each {}",
                           "place: 'device:0' for_each {}", "graph {graph {tasks {await: 'e'}}}"}) {
    EXPECT_THAT(Refusal(start + first + "tasks {" + task + "}"), HasSubstr("device_launch"))
        << task;
  }
}

// A catalog in which graph 1 adds `step` to `u`, through data of its own.
FakeCatalog WithChild() {
  FakeCatalog catalog;
  catalog.graphs[1] = Checked(R"(
    modules {source: '// child'}
    parameters {name: 'step' dtype: I64 value {integer: 3}}
    data {name: 'u' layout {dtype: U8 shape: 2}}
    data {name: 'own' layout {dtype: U8} values: 'v'}
    tasks {for_each {body: 'own += step;' operands {data {name: 'own'} access: UPDATE}}}
    tasks {fill {target {data {name: 'u'} ranges {begin: 1 end: 2}} value {integer: 1}}})")
                          .source;
  return catalog;
}

TEST(ChildGraphs, AreInlinedBetweenJoinsAndRestartInLoops) {
  const CheckedGraph checked = Checked(R"(
    data {name: 'A' layout {dtype: U8 shape: 4 tile: 2}}
    tasks {path: 'p' signal: 'e'}
    tasks {path: 'p' place: 'host' graph {id: 1 bind {key: 'u' value {name: 'A' tile: 1}}}}
    tasks {path: 'p' repeat {count: 2 index: 'pass'
      tasks {graph {id: 1 bind {key: 'u' value {name: 'A' tile: 0}}
                    parameters {key: 'step' value {parameter: 'pass'}}}}}})",
                                       WithChild());
  const Graph& graph = checked.graph;
  EXPECT_THAT(ToText(graph), testing::EndsWith("0: signal\n"
                                               "1: graph at host after(0)\n"
                                               "2: for_each at host update(own) after(1)\n"
                                               "3: fill at host update(A) after(1)\n"
                                               "4: graph at host after(1) after(2) after(3)\n"
                                               "5: repeat after(4)\n"
                                               "  6: graph\n"
                                               "  7: for_each update(own)\n"
                                               "  8: fill update(A)\n"));
  EXPECT_EQ(WorkOf<FillTask>(graph, 3).target.box, (Box{{3}, {1}}));
  EXPECT_EQ(At<int64_t>(WorkOf<ForEachTask>(graph, 2).arguments.bytes, 8), 3);
  EXPECT_THAT(WorkOf<ForEachTask>(graph, 7).arguments.relocations.back(),
              FieldsAre(8, Relocation::Kind::kLoopIndex, 0));
  ASSERT_EQ(checked.values.size(), 2);
  EXPECT_EQ(WorkOf<RestartTask>(graph, 6).variable, checked.values[1].variable);
  EXPECT_NE(checked.values[0].variable, checked.values[1].variable);
  EXPECT_FALSE(checked.interface.data.contains("own"));
}

TEST(ChildGraphs, SeeOnlyTheirOwnModulesAndShareKernels) {
  const Graph graph =
      Checked("modules {source: '// parent'} tasks {graph {id: 1}} tasks {graph {id: 1}}",
              WithChild())
          .graph;
  ASSERT_EQ(graph.kernels.size(), 1);
  const std::vector<ModuleId>& scope = graph.scopes[graph.kernels.front().scope];
  ASSERT_EQ(scope.size(), 1);
  EXPECT_EQ(graph.modules[scope.front()].content, "// child");
}

TEST(ChildGraphs, KeepWhatTheyNameAfterItIsRemoved) {
  FakeCatalog catalog = WithChild();
  catalog.graphs[2] = Checked("tasks {graph {id: 1}}", catalog).source;
  catalog.graphs.erase(1);
  EXPECT_EQ(Checked("tasks {graph {id: 2}}", catalog).graph.tasks.size(), 2);
}

TEST(ChildGraphs, AreRefusedWithTheirFault) {
  for (const auto& [fields, fault] : Faults{
           {"bind {key: 'U' value {name: 'x'}}", "did you mean \"u\""},
           {"bind {key: 'u' value {name: 'x'}}", "is u8[2], but is bound to \"x\", which is u8[3]"},
           {"bind {key: 'u' value {name: 'ice'}}", "is frozen"},
           {"parameters {key: 'stpe' value {parameter: 'a'}}", "did you mean \"step\""},
           {"parameters {key: 'step' value {parameter: 'a'}}", "same dtype"},
           {"parameters {key: 'step' value {value {value {real: 0.5}}}}", "doesn't fit i64"}}) {
    EXPECT_THAT(Refusal("parameters {name: 'a' dtype: F32}"
                        "data {name: 'x' layout {dtype: U8 shape: 3}}"
                        "data {name: 'ice' layout {dtype: U8 shape: 2} frozen: true}"
                        "tasks {graph {id: 1 " +
                            fields + "}}",
                        WithChild()),
                HasSubstr(fault))
        << fields;
  }
}

TEST(ChildGraphs, TooDeepOrTooManyAreRefusedBeforeAnyIsInlined) {
  FakeCatalog catalog;
  catalog.graphs[0] = Checked("tasks {signal: 'e'}").source;
  const auto parent_of = [](uint64_t id) { return absl::StrCat("tasks {graph {id: ", id, "}}"); };
  for (uint64_t id = 0; id < kMaxChildDepth; ++id) {
    catalog.graphs[id + 1] = Checked(parent_of(id), catalog).source;
  }
  EXPECT_THAT(Refusal(parent_of(kMaxChildDepth), catalog), HasSubstr("over 16 deep"));

  const auto many_of = [&](uint64_t id) {
    std::string tasks;
    for (int i = 0; i < 3000; ++i) tasks += parent_of(id);
    return tasks;
  };
  catalog.graphs[1] = Checked(many_of(0), catalog).source;
  EXPECT_THAT(Refusal(many_of(1), catalog), HasSubstr("18003000 tasks and declarations"));
}

}  // namespace
}  // namespace weft::check
