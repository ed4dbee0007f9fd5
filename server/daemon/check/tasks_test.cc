// Each kind of task that has no tasks within it.

#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/daemon/check/testing.h"
#include "server/daemon/check/values.h"

namespace weft::check {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

std::string With(std::string_view tasks) {
  return absl::StrCat(R"(
    sizes {name: 'n' value: 7}
    parameters {name: 'a' dtype: F32 value {real: 2}}
    operators {name: 'last' identity: '0' combine: 'b'}
    operators {name: 'whole' init_kernel: 'start' combine_kernel: 'merge'}
    data {name: 'x' layout {dtype: F32 shape: 4}}
    data {name: 'y' layout {dtype: F32 shape: 4}}
    data {name: 'z' layout {dtype: F32 shape: 3}}
    data {name: 't' layout {dtype: F32}}
    data {name: 'M' layout {dtype: F32 shape: [3, 4]}}
    data {name: 'Q' layout {dtype: F32 shape: [3, 3]}}
    data {name: 'c' layout {dtype: C64 shape: [2, 8]}}
    data {name: 'd' layout {dtype: C64 shape: [2, 8]}}
    data {name: 'A' layout {dtype: F32 shape: [5, 5] tile: [3, 3]}}
    data {name: 'ice' layout {dtype: F32 shape: 4} frozen: true}
    data {name: 'go' token: true}
    data {name: 'S' bundle {members: ['row_start', 'column', 'value']}}
    data {name: 'S.row_start' layout {dtype: I32 shape: 4}}
    data {name: 'S.column' layout {dtype: I32 shape: 6}}
    data {name: 'S.value' layout {dtype: F32 shape: 6}}
  )",
                      tasks);
}

Graph GraphWith(std::string_view tasks) { return Checked(With(tasks)).graph; }
std::string TaskRefusal(std::string_view task) {
  return Refusal(With(absl::StrCat("tasks {", task, "}")));
}

std::string Uses(const Graph& graph, uint32_t task) {
  return absl::StrJoin(
      graph.tasks.at(task).operands, " ", [&](std::string* text, const Operand& use) {
        *text += std::array{"r:", "w:", "u:", "+:"}[Number(use.access)] + graph.PieceName(use.data);
      });
}

std::vector<std::string> BodyNames(const Graph& graph, uint32_t task) {
  std::vector<std::string> names;
  const Kernel& kernel = graph.kernels[WorkOf<ForEachTask>(graph, task).kernel];
  for (const BodyName& name : std::get<ForEachKernel>(kernel.code).names)
    names.push_back(name.name);
  return names;
}

TEST(ForEach, PassesRangesThenArraysThenMentionedValues) {
  const Graph graph = GraphWith(R"(tasks {for_each {
    body: 'y(i) = a * M(0, i) + n; // unused' over {begin: 1 end: 4}
    constants {name: 'unused' value: 1}
    operands {data {name: 'y'} access: WRITE} operands {data {name: 'M'} access: READ}}})");
  const auto& task = WorkOf<ForEachTask>(graph, 0);
  EXPECT_EQ(task.count, 3);
  EXPECT_THAT(BodyNames(graph, 0), ElementsAre("M", "y", "a", "n"));
  EXPECT_EQ(task.arguments.bytes, BytesOf(std::array<int64_t, 9>{1, 3, 0, 3, 4, 0, 4, 0, 7}));
  EXPECT_THAT(task.arguments.relocations,
              ElementsAre(FieldsAre(16, Relocation::Kind::kOperand, 1),
                          FieldsAre(40, Relocation::Kind::kOperand, 0),
                          FieldsAre(56, Relocation::Kind::kParameter, 0)));
}

TEST(ForEach, EqualCodeIsOneKernelWhateverItsDataValuesAndPlace) {
  const Graph graph = GraphWith(R"(
    tasks {place: 'host' for_each {body: 'v(0) = m;' constants {name: 'm' value: 1}
           operands {data {name: 'x'} access: WRITE name: 'v'}}}
    tasks {location {line: 9} for_each {body: 'v(0) = m;' constants {name: 'm' value: 2}
           operands {data {name: 'z'} access: UPDATE name: 'v'}}}
    tasks {for_each {body: 'v(0) = m;' constants {name: 'm' value: 2}
           operands {data {name: 'S.column'} access: UPDATE name: 'v'}}})");
  ASSERT_EQ(graph.kernels.size(), 2);
  const Kernel& shared = graph.kernels[WorkOf<ForEachTask>(graph, 1).kernel];
  EXPECT_TRUE(shared.repeated && shared.on_host && shared.on_device);
  const Kernel& other = graph.kernels[WorkOf<ForEachTask>(graph, 2).kernel];
  EXPECT_TRUE(!other.repeated && !other.on_host && other.on_device);
}

TEST(ForEach, TheInnermostMeaningOfANameWins) {
  const Graph graph = GraphWith(R"(tasks {repeat {count: 2 index: 'n'
    tasks {branch {flag {name: 't'} tasks {repeat {count: 2 index: 'n'
      tasks {for_each {body: 'f(n);'}}
      tasks {for_each {body: 'f(n);' constants {name: 'n' value: 5}}}
      tasks {for_each {body: 'f(n);' operands {data {name: 't'} access: READ name: 'n'}}}}}}}}})");
  EXPECT_THAT(WorkOf<ForEachTask>(graph, 3).arguments.relocations,
              ElementsAre(FieldsAre(0, Relocation::Kind::kLoopIndex, 1)));
  EXPECT_EQ(WorkOf<ForEachTask>(graph, 4).arguments.bytes, BytesOf(int64_t{5}));
  EXPECT_THAT(WorkOf<ForEachTask>(graph, 5).arguments.relocations,
              ElementsAre(FieldsAre(0, Relocation::Kind::kOperand, 0)));
}

TEST(ForEach, BundlesExpandAndTokensGoLast) {
  const Graph graph = GraphWith(R"(tasks {for_each {
    operands {data {name: 'go'} access: WRITE} operands {data {name: 'S'} access: READ name: 'm'}
    operands {data {name: 'A' tile: [1, 0]} access: UPDATE}}})");
  EXPECT_EQ(Uses(graph, 0), "r:S.row_start r:S.column r:S.value u:A.tile(1, 0) w:go");
  EXPECT_THAT(BodyNames(graph, 0), ElementsAre("A", "m.column", "m.row_start", "m.value"));
}

TEST(ForEach, MayReadTheSameDataTwice) {
  const Graph graph = GraphWith(R"(tasks {for_each {
    operands {data {name: 'S'} access: READ} operands {data {name: 'S.value'} access: READ}}})");
  EXPECT_THAT(BodyNames(graph, 0), ElementsAre("S.column", "S.row_start", "S.value"));
}

TEST(ForEach, AnEmptyOrReversedRangeHasNoIndices) {
  const Graph graph = GraphWith("tasks {for_each {over {end: 9} over {begin: 1 end: 0}}}");
  EXPECT_EQ(WorkOf<ForEachTask>(graph, 0).count, 0);
}

TEST(ForEach, FoldsAreOnTheHostOnlyIfATaskIs) {
  const std::string reduce =
      "tasks {for_each {operands {data {name: 't'} access: REDUCE op: 'last' reset: true}}}";
  for (const bool on_host : {false, true}) {
    const Graph graph =
        GraphWith(reduce + reduce + (on_host ? "tasks {place: 'host' signal: 'e'}" : ""));
    ASSERT_EQ(graph.reductions.size(), 1);
    EXPECT_FALSE(graph.reductions.front().commutative);
    EXPECT_TRUE(graph.tasks.front().operands.front().reset);
    EXPECT_EQ(graph.kernels[*graph.reductions.front().fold].on_host, on_host);
  }
}

TEST(Errors, NameTheFileLineTaskAndDataAndSayWhatToDo) {
  const absl::Status status =
      CheckGraph(
          Parse<v1::Graph>(With(R"(tasks {name: 'diffuse' location {file: 'heat.yaml' line: 14}
                                                 emit {name: 'ise'}})")),
          FakeCatalog())
          .status();
  EXPECT_EQ(status.message(),
            "heat.yaml:14: task \"diffuse\" names the data \"ise\", which is not declared\n"
            "  did you mean \"ice\"?");
  EXPECT_THAT(DetailsOf(status), FieldsAre(Location{"heat.yaml", 14}, "diffuse", "ise", 0));
}

TEST(ForEach, IsRefusedWithItsFault) {
  for (const auto& [fields, fault] : std::vector<std::pair<std::string, std::string>>{
           {"operands {data {name: 'A'} access: READ}", "which is tiled"},
           {"operands {data {name: 'A' tile: [2, 0]} access: READ}", "has 2 x 2 tiles"},
           {"operands {data {name: 'A' tile: 0} access: READ}", "has 2 x 2 tiles"},
           {"operands {data {name: 'x' tile: 0} access: READ}", "is not tiled"},
           {"operands {data {name: 'ice'} access: UPDATE}", "is frozen"},
           {"operands {data {name: 'x'} access: READ name: 'v; evil()'}", "doesn't allow"},
           {"operands {data {name: 'x'} access: READ name: 'new'}", "doesn't allow"},
           {"over {end: 1} operands {data {name: 'x'} access: READ name: 'i'}", "its indices"},
           {"body: 'j' over {end: 1} over {end: 1} constants {name: 'j'}", "both one of its"},
           {"operands {data {name: 'x'} access: READ}"
            "operands {data {name: 'x'} access: REDUCE op: 'sum' name: 'v'}",
            "twice, and reduces into it"},
           {"operands {data {name: 'S'} access: READ}"
            "operands {data {name: 'S.value'} access: REDUCE op: 'sum' name: 'v'}",
            "twice, and reduces into it"},
           {"operands {data {name: 'x'} access: READ}"
            "operands {data {name: 'y'} access: READ name: 'x'}",
            "name of another"},
           {"operands {data {name: 't'} access: REDUCE op: 'smu'}", "did you mean \"sum\""},
           {"operands {data {name: 't'} access: REDUCE op: 'xor'}", "not defined for f32"},
           {"operands {data {name: 'c'} access: REDUCE op: 'max'}", "not defined for c64"},
           {"operands {data {name: 't'} access: REDUCE op: 'whole'}", "single elements"},
           {"operands {data {name: 'go'} access: REDUCE op: 'sum'}", "is a token"},
           {"over {end: 4294967296} over {end: 4294967296}", "2^62 indices"},
           {"over {} over {} over {} over {} over {}", "5 dimensions"}}) {
    EXPECT_THAT(TaskRefusal("for_each {" + fields + "}"), HasSubstr(fault)) << fields;
  }
  EXPECT_EQ(TaskRefusal("for_each {body: 'j' over {end: 1} constants {name: 'j'}}"), "");
}

TEST(Kernels, AlignArgumentsTo8AndFieldsNaturally) {
  const Graph graph = GraphWith(R"(tasks {kernel {name: 'k<float>' grid: [2, 3] block: 32
    arguments {value {dtype: U8 value {integer: 9}}}
    arguments {operand {data {name: 'go'} access: READ}}
    arguments {struct_value {fields {value {dtype: I16 value {integer: 5}}} fields {parameter: 'a'}
                             fields {operand {data {name: 'x'} access: READ}}
                             fields {value {dtype: BOOL value {boolean: true}}}}}
    arguments {null: true}
    arguments {operand {data {name: 't'} access: REDUCE op: 'whole'}}
    symbols {key: 'coeffs' value {name: 'z'}}}})");
  const auto& task = WorkOf<KernelTask>(graph, 0);
  EXPECT_EQ(task.shape.grid, (Dim3{2, 3, 1}));
  EXPECT_EQ(task.arguments.bytes, BytesOf(std::array<int64_t, 6>{9, 5, 0, 1, 0, 0}));
  EXPECT_THAT(task.arguments.relocations,
              ElementsAre(FieldsAre(12, Relocation::Kind::kParameter, 0),
                          FieldsAre(16, Relocation::Kind::kOperand, 0),
                          FieldsAre(40, Relocation::Kind::kOperand, 1)));
  EXPECT_EQ(Uses(graph, 0), "r:x +:t r:z r:go");
  EXPECT_THAT(task.symbol_operands, ElementsAre(2));
  const auto& kernel = std::get<GlobalKernel>(graph.kernels[task.kernel].code);
  using Kind = ArgumentType::Kind;
  using ::testing::_;
  EXPECT_THAT(kernel.arguments, ElementsAre(FieldsAre(Kind::kValue, _, 1, false),
                                            FieldsAre(Kind::kStruct, _, 24, false),
                                            FieldsAre(Kind::kNull, _, 8, false),
                                            FieldsAre(Kind::kWritePointer, _, 8, false)));
  EXPECT_THAT(kernel.symbols, ElementsAre(FieldsAre("coeffs", 12)));
  const Reduction& whole = graph.reductions.front();
  EXPECT_EQ(std::get<GlobalKernel>(graph.kernels[whole.combine].code).name, "merge");
}

TEST(Kernels, AreRefusedBeyondCudasLimits) {
  for (const auto& [fields, fault] : std::vector<std::pair<std::string, std::string>>{
           {"block: 1", "grid of 0 extents"},
           {"grid: [1, 65536] block: 1", "the grid [1, 65536]"},
           {"grid: -1 block: 1", "the grid [-1]"},
           {"grid: 1 block: 0", "the block [0]"},
           {"grid: 1 block: [64, 32]", "2048 threads"},
           {"grid: 1 block: 1 shared_bytes: 300000", "shared memory"},
           {"grid: 3 block: 1 cluster: 2", "whole number of clusters"},
           {"grid: 1 block: 1 arguments {parameter: 'b'}", "parameter \"b\""},
           {"grid: 1 block: 1 arguments {value {dtype: U8 value {integer: 300}}}", "fit u8"}}) {
    EXPECT_THAT(TaskRefusal("kernel {name: 'k' " + fields + "}"), HasSubstr(fault)) << fields;
  }
  EXPECT_EQ(TaskRefusal("kernel {name: 'k' grid: 0 block: 1}"), "");
}

TEST(Captures, DescribeTheirArgumentsAndNeedADevice) {
  const std::string capture = R"(capture {function: 'f' arguments {parameter: 'a'}
                                          arguments {operand {data {name: 'M'} access: UPDATE}}})";
  EXPECT_THAT(WorkOf<CaptureTask>(GraphWith("tasks {" + capture + "}"), 0).signature,
              ElementsAre(FieldsAre(0, 4, false, DType::kF32, Extents{}),
                          FieldsAre(8, 8, true, DType::kF32, Extents{3, 4})));
  EXPECT_THAT(TaskRefusal("place: 'host' " + capture), HasSubstr("placed at the host"));
}

TEST(Slices, OfATileBecomeBoxesOfTheWhole) {
  const Graph graph = GraphWith(R"(
    tasks {copy {from {data {name: 'A' tile: [1, 0]} ranges {begin: 1 end: 2} ranges {end: 3}}
                 to {data {name: 'z'}}}}
    tasks {emit {name: 'A' tile: [1, 1]}}
    tasks {fill {target {data {name: 'A'}} parameter: 'a'}})");
  EXPECT_EQ(WorkOf<CopyTask>(graph, 0).from.box, (Box{{4, 0}, {1, 3}}));
  EXPECT_EQ(WorkOf<EmitTask>(graph, 1).name, "A.tile(1, 1)");
  EXPECT_EQ(WorkOf<EmitTask>(graph, 1).value.box, (Box{{3, 3}, {2, 2}}));
  EXPECT_EQ(WorkOf<FillTask>(graph, 2).target.box, Box::Whole({5, 5}));
}

TEST(Slices, AreRefusedWithTheirFault) {
  for (const auto& [task, fault] : std::vector<std::pair<std::string, std::string>>{
           {"copy {from {data {name: 'x'}} to {data {name: 'z'}}}", "same extents"},
           {"copy {from {data {name: 'S.row_start'}} to {data {name: 'x'}}}", "keeps the dtype"},
           {"copy {from {data {name: 'x'}} to {data {name: 'ice'}}}", "is frozen"},
           {"fill {target {data {name: 'x'} ranges {end: 5}} value {real: 1}}", "takes [0:5]"},
           {"fill {target {data {name: 'M'} ranges {end: 1}} value {real: 1}}", "each dimension"},
           {"fill {target {data {name: 'x'}} value {real: 1e40}}", "doesn't fit f32"},
           {"fill {target {data {name: 'S.column'}} parameter: 'a'}", "which is f32"},
           {"emit {name: 'S'}", "is a bundle"}}) {
    EXPECT_THAT(TaskRefusal(task), HasSubstr(fault)) << task;
  }
}

// `data` is pairs of an argument's name and its data's.
std::string CallOf(std::string_view name,
                   const std::vector<std::pair<std::string, std::string>>& data,
                   std::string_view more = "") {
  std::string text = absl::StrCat("call {name: '", name, "' ", more);
  for (const auto& [argument, value] : data) {
    absl::StrAppend(&text, " arguments {key: '", argument, "' value {data {name: '", value, "'}}}");
  }
  return text + "}";
}

Graph GraphOf(const std::string& task) { return GraphWith("tasks {" + task + "}"); }

TEST(Calls, WriteTheirResultOnlyWhenBetaIsTheConstantZero) {
  const auto uses = [](std::string_view beta) {
    return Uses(GraphOf(CallOf("gemv", {{"a", "M"}, {"x", "x"}, {"y", "z"}}, beta)), 0);
  };
  EXPECT_EQ(uses(""), "r:M r:x w:z");
  EXPECT_EQ(uses("arguments {key: 'beta' value {scalar {real: -0.0}}}"), "r:M r:x w:z");
  EXPECT_EQ(uses("arguments {key: 'beta' value {scalar {real: 2}}}"), "r:M r:x u:z");
  EXPECT_EQ(uses("arguments {key: 'beta' value {parameter: 'a'}}"), "r:M r:x u:z");
  EXPECT_EQ(uses("arguments {key: 'beta' value {data {name: 't'}}}"), "r:M r:x u:z r:t");
  EXPECT_EQ(Uses(GraphOf(CallOf("syrk", {{"a", "M"}, {"c", "Q"}})), 0), "r:M u:Q");
}

TEST(Calls, TakeTheirExtentsFromTheirArrays) {
  const auto extents = [](const std::string& call) {
    const CallSpec spec = WorkOf<CallTask>(GraphOf(call), 0).spec;
    return std::array{spec.m, spec.n, spec.k};
  };
  const std::string trans = "arguments {key: 'trans' value {scalar {boolean: true}}}";
  EXPECT_THAT(extents(CallOf("gemm", {{"a", "M"}, {"b", "M"}, {"c", "Q"}},
                             "arguments {key: 'trans_b' value {scalar {boolean: true}}}")),
              ElementsAre(3, 3, 4));
  EXPECT_THAT(extents(CallOf("gemv", {{"a", "M"}, {"x", "z"}, {"y", "y"}}, trans)),
              ElementsAre(3, 4, 0));
  EXPECT_THAT(extents(CallOf("syrk", {{"a", "M"}, {"c", "Q"}})), ElementsAre(0, 3, 4));
  EXPECT_THAT(extents(CallOf("trsm", {{"a", "Q"}, {"b", "M"}})), ElementsAre(3, 4, 0));
  EXPECT_THAT(extents(CallOf("potrf", {{"a", "Q"}})), ElementsAre(0, 3, 0));
  EXPECT_THAT(extents(CallOf("spmv", {{"a", "S"}, {"x", "z"}, {"y", "y"}}, trans)),
              ElementsAre(3, 4, 6));
  EXPECT_THAT(extents(CallOf("sort", {{"keys", "x"}})), ElementsAre(0, 4, 0));
  EXPECT_THAT(extents(CallOf("scan", {{"x", "x"}, {"y", "y"}})), ElementsAre(0, 4, 0));
}

TEST(Calls, AreRefusedWithTheirFault) {
  for (const auto& [call, fault] : std::vector<std::pair<std::string, std::string>>{
           {CallOf("gem", {}), "did you mean \"gemm\""},
           {CallOf("gemm", {{"alfa", "t"}}), "did you mean \"alpha\""},
           {CallOf("gemm", {{"a", "M"}}), "no data for b"},
           {CallOf("gemm", {{"a", "M"}, {"b", "M"}, {"c", "Q"}}), "b must be f32[4, 4]"},
           {CallOf("gemv", {{"a", "M"}, {"x", "x"}, {"y", "z"}, {"alpha", "y"}}), "one f32"},
           {CallOf("potrf", {{"a", "M"}}), "square"},
           {CallOf("potrf", {{"a", "c"}}), "of f32 or f64"},
           {CallOf("potrf", {{"a", "Q"}}, "arguments {key: 'uplo' value {word: 'top'}}"),
            "lower or upper"},
           {CallOf("trsm", {{"a", "Q"}, {"b", "M"}},
                   "arguments {key: 'side' value {word: 'Right'}}"),
            "b must be f32[3, 3]"},
           {CallOf("qr", {{"a", "Q"}, {"q", "Q"}, {"r", "Q"}}), "twice, and changes both"},
           {CallOf("spmv", {{"a", "M"}}), "CSR matrix"},
           {CallOf("sort", {{"keys", "x"}, {"values", "z"}}), "4 elements"},
           {CallOf("sort", {{"keys", "ice"}}), "is frozen"}}) {
    EXPECT_THAT(TaskRefusal(call), HasSubstr(fault)) << call;
  }
}

}  // namespace
}  // namespace weft::check
