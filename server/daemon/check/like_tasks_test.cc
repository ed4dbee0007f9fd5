#include <random>

#include "absl/strings/substitute.h"
#include "server/daemon/check/testing.h"

namespace weft::check {
namespace {

constexpr std::string_view kData = R"(
  data {name: "A" layout {dtype: F32 shape: 10 tile: 4}}
  data {name: "B" layout {dtype: F32 shape: 8 tile: 4}}
  data {name: "C" layout {dtype: I32 shape: 8 tile: 4}}
  data {name: "x" layout {dtype: F32 shape: 4}}
  data {name: "y" layout {dtype: F32 shape: [2, 2]}}
  data {name: "ice" layout {dtype: F32 shape: 4} frozen: true}
  data {name: "go" token: true}
  data {name: "S.m" layout {dtype: F32 shape: 4}}
  data {name: "S" bundle {members: "m"}}
  parameters {name: "p" dtype: F32}
  tasks {name: "first" signal: "e"})";

// Tasks from so few choices that most are like others, and some are wrong.
class RandomTasks {
 public:
  explicit RandomTasks(uint32_t seed) : random_(seed) {}

  v1::Task Next() {
    const std::string_view heading =
        Pick({"", "", "name: 'n'", "place: 'host'", "place: 'device:7'", "path: 'p' after: 'first'",
              "location {file: 'f' line: 3}"});
    if (random_() % 2 == 0) {
      return Parse<v1::Task>(
          absl::Substitute("$0 for_each {body: 'f(p);' over {end: $1} operands {$2} operands {$3}}",
                           heading, Pick({"4", "4", "2"}), Operand(), Operand()));
    }
    const std::string_view last =
        Pick({"", "", "", "arguments {parameter: 'p'}",
              "arguments {struct_value {fields {operand {data {name: 'x'} access: READ}}}}",
              "symbols {key: 's' value {name: 'x'}}"});
    return Parse<v1::Task>(
        absl::Substitute("$0 kernel {name: 'k' grid: 1 block: 1 arguments {operand {$1}} arguments "
                         "{operand {$2}} $3}",
                         heading, Operand(), Operand(), last));
  }

 private:
  std::string_view Pick(std::initializer_list<std::string_view> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  std::string Operand() {
    return absl::Substitute(
        "data {name: $0} access: $1 $2",
        Pick({"'A' tile: 0", "'A' tile: 1", "'A' tile: 2", "'A' tile: 3", "'B' tile: 0",
              "'B' tile: 1", "'C' tile: 1", "'x'", "'y'", "'ice'", "'go'", "'S'", "'none'"}),
        Pick({"READ", "READ", "READ", "WRITE", "WRITE", "REDUCE op: 'sum'", "REDUCE op: 'max'"}),
        Pick({"", "name: 'u'", "name: 'v'"}));
  }

  std::mt19937 random_;
};

// A last loop keeps the tasks in front of it from being packed.
absl::StatusOr<Graph> CheckEachWhole(v1::Graph message) {
  message.add_tasks()->mutable_repeat()->set_count(1);
  WEFT_ASSIGN_OR_RETURN(CheckedGraph checked, CheckGraph(message, FakeCatalog()));
  checked.graph.tasks.pop_back();
  checked.graph.body.pop_back();
  return std::move(checked.graph);
}

TEST(LikeTasks, PassAndFailAsIfEachWereCheckedWhole) {
  const auto declarations = Parse<v1::Graph>(kData);
  v1::Graph message = declarations;
  std::vector<v1::Task> wrong;
  RandomTasks tasks(/*seed=*/1);
  while (message.tasks_size() < 1500) {
    v1::Graph alone = declarations;
    const v1::Task& task = *alone.add_tasks() = tasks.Next();
    (CheckEachWhole(alone).ok() ? *message.add_tasks() : wrong.emplace_back()) = task;
  }

  const Graph graph = CheckGraph(message, FakeCatalog()).value().graph;
  const Graph expected = CheckEachWhole(message).value();
  EXPECT_TRUE(AreAlike(graph, expected));
  EXPECT_LT(graph.argument_pool.bytes(), expected.argument_pool.bytes());

  for (const v1::Task& task : std::span(wrong).first(60)) {
    v1::Graph refused = message;
    *refused.add_tasks() = task;
    EXPECT_EQ(CheckGraph(refused, FakeCatalog()).status(), CheckEachWhole(refused).status());
  }
}

TEST(LikeTasks, AreRefusedForWhatTheirOwnOperandsDo) {
  const auto refusal = [](std::string_view task, std::string_view right, std::string_view wrong) {
    std::string text(kData);
    for (int number = 0; number < 300; ++number) absl::SubstituteAndAppend(&text, task, right);
    EXPECT_EQ(Refusal(text), "");
    return Refusal(text + absl::Substitute(task, wrong));
  };
  constexpr std::string_view kKernel = R"(tasks {kernel {name: 'k' grid: 1 block: 1
      arguments {operand {data {name: 'A' tile: 0} access: READ}}
      arguments {operand {data {name: $0} access: REDUCE op: 'sum'}}}})";
  EXPECT_THAT(refusal(kKernel, "'A' tile: 1", "'A' tile: 0"),
              testing::HasSubstr("the kernel task (number 302) names \"A.tile(0)\" twice"));
  EXPECT_THAT(refusal(kKernel, "'x'", "'ice'"), testing::HasSubstr("is frozen"));
  EXPECT_THAT(refusal(R"(tasks {for_each {operands {data {name: 'A' tile: 0} access: READ}
                                          operands {data {name: 'A' tile: $0} access: READ}}})",
                      "0", "1"),
              testing::HasSubstr("already the name of another"));
}

}  // namespace
}  // namespace weft::check
