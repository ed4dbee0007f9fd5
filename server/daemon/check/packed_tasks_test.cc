#include "server/daemon/check/packed_tasks.h"

#include "absl/strings/substitute.h"
#include "server/daemon/check/testing.h"

namespace weft::check {
namespace {

constexpr int kTasks = 600;

// Every text of a task that checking remembers is too long to lie within its string.
v1::SubmitRequest LongRequest() {
  std::string text = R"(data {name: "x" layout {dtype: I32} fill {integer: 0}} outputs: "x"
                        tasks {name: "a task with the number 0" repeat {count: 1}})";
  for (int number = 1; number <= kTasks; ++number) {
    absl::SubstituteAndAppend(
        &text, R"(tasks {name: "a task with the number $0" after: "a task with the number $1"
                         path: "a path with the number $2" location {file: "a file numbered $2" line: $0}
                         for_each {body: "x += $2; /* and a remark */" operands {data {name: "x"} access: UPDATE}}})",
        number, number / 2, number % 3);
  }
  v1::SubmitRequest request;
  *request.mutable_graph() = Parse<v1::Graph>(text);
  request.mutable_options()->set_tag(7);
  return request;
}

Graph GraphOf(const v1::Graph& graph) { return CheckGraph(graph, FakeCatalog()).value().graph; }

TEST(PackedTasks, AreCheckedAsIfTheyHadBeenParsedAtOnce) {
  const v1::SubmitRequest sent = LongRequest();
  // A last loop keeps the tasks in front of it from being packed.
  v1::Graph whole = sent.graph();
  whole.add_tasks()->mutable_repeat()->set_count(1);
  Graph expected = CheckGraph(whole, FakeCatalog()).value().graph;
  expected.tasks.pop_back();
  expected.body.pop_back();

  v1::SubmitRequest packed;
  ASSERT_TRUE(ParsePacking(sent.SerializeAsString(), packed));

  EXPECT_EQ(packed.graph().tasks_size(), 1);
  EXPECT_EQ(CountPackedTasks(packed.graph()), kTasks);
  EXPECT_EQ(packed.options().tag(), 7);
  EXPECT_EQ(packed.graph().outputs_size(), 1);
  EXPECT_TRUE(AreAlike(GraphOf(packed.graph()), expected));
  EXPECT_TRUE(AreAlike(GraphOf(sent.graph()), expected));
  v1::SubmitRequest again;
  ASSERT_TRUE(ParsePacking(packed.SerializeAsString(), again));
  EXPECT_TRUE(AreAlike(GraphOf(again.graph()), expected));
}

TEST(PackedTasks, ThatAreMalformedAreRefused) {
  std::string wire = LongRequest().SerializeAsString();
  v1::SubmitRequest cut;
  EXPECT_FALSE(ParsePacking(std::string_view(wire).substr(0, wire.size() / 2), cut));

  wire[wire.find("a task with the number 500")] = '\xFF';
  v1::SubmitRequest damaged;
  ASSERT_TRUE(ParsePacking(wire, damaged));
  EXPECT_THAT(CheckGraph(damaged.graph(), FakeCatalog()).status().message(),
              testing::HasSubstr("no valid message"));
}

}  // namespace
}  // namespace weft::check
