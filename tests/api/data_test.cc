// Stored data, sessions, modules and graphs.

#include <csignal>

#include "absl/strings/str_cat.h"
#include "tests/api/common.h"

namespace weft::test {
namespace {

using absl::StatusCode;
using client::ById;
using client::ByName;
using client::MakeLayout;
using ::testing::ElementsAre;

class Data : public ApiTest {
 protected:
  // A letter for each place, the host first.
  std::string States(const std::string& name) {
    const v1::DataInfo info = Must(connection().InspectData(ByName(name)));
    std::string states;
    for (const v1::Instance& instance : info.pieces(0).instances()) {
      states += v1::Instance::State_Name(instance.state()).front();
    }
    return states;
  }
};
WEFT_ON_EACH_BACKEND(Data);

TEST_P(Data, IsDeclaredUploadedDownloadedAndFreed) {
  const auto declaration = Declaration("x", MakeLayout(v1::I32, {3}));
  const v1::DataInfo declared = Must(connection().DeclareData(declaration));
  EXPECT_EQ(declared.bytes(), 12);
  EXPECT_FALSE(declared.has_value());
  EXPECT_THAT(connection().DeclareData(declaration).status(),
              FailsWith(StatusCode::kAlreadyExists, "\"x\""));
  EXPECT_THAT(connection().Download(ByName("x")).status(),
              FailsWith(StatusCode::kFailedPrecondition, "no value"));

  EXPECT_TRUE(Must(connection().Upload(ById(declared.id()), Ints({1, 2, 3}))).has_value());
  EXPECT_THAT(Stored("x"), ElementsAre(1, 2, 3));
  EXPECT_THAT(connection().InspectData(ByName("X")).status(),
              FailsWith(StatusCode::kNotFound, "did you mean \"x\""));

  Must(connection().FreeData(ByName("x")));
  EXPECT_THAT(connection().Download(ById(declared.id())).status(),
              FailsWith(StatusCode::kNotFound, "freed"));
  EXPECT_EQ(Status().host_used_bytes(), 0);
}

TEST_P(Data, NeedsANameOrAnOpenSession) {
  const v1::Layout layout = MakeLayout(v1::U8);
  EXPECT_THAT(connection().DeclareData(Declaration("", layout)).status(),
              FailsWith(StatusCode::kInvalidArgument, "a name or a session"));
  EXPECT_THAT(connection().DeclareData(Declaration("", layout, 77)).status(),
              FailsWith(StatusCode::kNotFound, "no session 77"));
}

TEST_P(Data, OfAnySizeAndTilingComesBackAsSent) {
  v1::Layout tiled = MakeLayout(v1::U8, {3001, 3001});
  tiled.add_tile(1000);
  tiled.add_tile(700);
  for (const v1::Layout& layout : {MakeLayout(v1::U8, {0}), MakeLayout(v1::U8, {2 << 20}),
                                   MakeLayout(v1::U8, {9000001}), tiled}) {
    const std::string bytes = Pattern(*client::TotalBytes(layout));
    Put("big", layout, bytes);
    EXPECT_TRUE(Must(connection().Download(ByName("big"))).bytes == bytes) << bytes.size();
  }
  EXPECT_EQ(Status().data(), 1);
}

TEST_P(Data, KeepsItsValueAfterAnUploadOfTheWrongSize) {
  const v1::Layout layout = MakeLayout(v1::I32, {2});
  Put("x", layout, Ints({1, 2}));
  EXPECT_THAT(connection().Upload(ByName("x"), Ints({7})).status(),
              FailsWith(StatusCode::kInvalidArgument, "has 4 bytes, but i32[2] takes 8"));
  EXPECT_THAT(connection().Upload(Declaration("x", layout), Ints({7, 8, 9})).status(),
              FailsWith(StatusCode::kInvalidArgument, "at least 12 bytes"));
  EXPECT_THAT(Stored("x"), ElementsAre(1, 2));
}

TEST_P(Data, ShowsItsStateAtEachPlace) {
  Put("x", MakeLayout(v1::I32), Ints({1}));
  EXPECT_EQ(States("x"), "MII");
  const auto access = [&](std::string_view how, std::string_view place) {
    return Run(absl::StrCat("data: {x: {stored: x}, t: {dtype: i32}}\noutputs: [t]\ntasks: [{",
                            "for_each: 't = x;', write: [t], ", how, ": [x], place: '", place,
                            "'}]"));
  };
  ASSERT_THAT(access("read", "device:1"), Succeeded());
  EXPECT_EQ(States("x"), "SIS");
  ASSERT_THAT(access("update", "device:0"), Succeeded());
  EXPECT_EQ(States("x"), "IMI");
  EXPECT_THAT(Stored("x"), ElementsAre(1));
}

TEST_P(Data, IsInspectedAndListedInPages) {
  v1::Layout layout = MakeLayout(v1::U8, {20000});
  layout.add_tile(1);
  Must(connection().DeclareData(Declaration("tiles", layout)));
  EXPECT_EQ(Must(connection().InspectData(ByName("tiles"))).pieces_size(), 16384);
  const v1::DataInfo rest = Must(connection().InspectData(ByName("tiles"), 16384));
  ASSERT_EQ(rest.pieces_size(), 20000 - 16384);
  EXPECT_THAT(rest.pieces(0).tile(), ElementsAre(16384));

  for (int i = 0; i < 1000; ++i) {
    Must(connection().DeclareData(Declaration("", MakeLayout(v1::U8), session_id())));
  }
  EXPECT_EQ(Must(connection().ListData()).size(), 1001);
}

TEST_P(Data, OnceFrozenCanOnlyBeReadOrFreed) {
  Put("x", MakeLayout(v1::I32), Ints({1}));
  const uint64_t writer = Register("data: {x: {stored: x}}\ntasks: [{fill: x, value: 2}]");
  ASSERT_THAT(Run(writer), Succeeded());
  EXPECT_TRUE(Must(connection().FreezeData(ByName("x"))).frozen());
  EXPECT_THAT(Run(writer), EndedAs(v1::REFUSED, "frozen"));
  EXPECT_THAT(connection().Upload(ByName("x"), Ints({3})).status(),
              FailsWith(StatusCode::kFailedPrecondition, "frozen"));
  EXPECT_THAT(Stored("x"), ElementsAre(2));
  Must(connection().FreeData(ByName("x")));
}

TEST_P(Data, OfASessionGoesWhenItsClientIsKilled) {
  if (!HasGrpcurl()) GTEST_SKIP() << "needs WEFT_GRPCURL";
  const std::unique_ptr<Program> client = Grpcurl("weft.v1.Weft/OpenSession");
  ASSERT_TRUE(Eventually([&] { return client->OutputSoFar().contains("\"id\": \"1\""); }));
  Put("named", MakeLayout(v1::I32), Ints({1}));
  Must(connection().Upload(Declaration("", MakeLayout(v1::I32), 1), Ints({2})));
  const auto graph = Must(connection().RegisterGraph(Must(Load("tasks: [{await: never}]")), 1));
  const auto stream = connection().OpenRunStream();
  stream->Send(graph.id());
  ASSERT_TRUE(Reaches(1, v1::WAITING));
  ASSERT_EQ(Status().data(), 2);

  kill(client->pid(), SIGKILL);

  EXPECT_THAT(Must(stream->ReceiveJob()), EndedAs(v1::CANCELLED, "session ended"));
  const v1::DaemonStatus status = Status();
  EXPECT_EQ(status.sessions(), 0);
  EXPECT_EQ(status.graphs(), 0);
  EXPECT_EQ(status.data(), 1);
}

class Graphs : public ApiTest {};
WEFT_ON_EACH_BACKEND(Graphs);

TEST_P(Graphs, KeepTheModulesAndGraphsThatTheyName) {
  v1::Module module;
  module.set_source("__device__ int twice(int v) { return 2 * v; }");
  const uint64_t module_id = Must(connection().AddModule(module)).id();
  v1::Graph child = Must(Load(R"(
    data: {x: {dtype: i32}}
    tasks: [{for_each: "x = twice(x);", update: [x]}])"));
  child.add_modules()->set_id(module_id);
  const v1::GraphInfo registered = Must(connection().RegisterGraph(child));
  EXPECT_EQ(registered.tasks(), 1);
  Must(connection().RemoveModule(module_id));
  EXPECT_THAT(connection().RegisterGraph(child).status(),
              FailsWith(StatusCode::kNotFound, "no module"));

  v1::Graph parent = Must(Load("data: {y: {dtype: i32, fill: 5}}\ntasks: []\noutputs: [y]"));
  for (int i = 0; i < 2; ++i) {
    v1::ChildGraph& use = *parent.add_tasks()->mutable_graph();
    use.set_id(registered.id());
    (*use.mutable_bind())["x"].set_name("y");
  }
  const uint64_t parent_id = Must(connection().RegisterGraph(parent)).id();
  Must(connection().RemoveGraph(registered.id()));
  EXPECT_THAT(Run(parent_id).outputs.at("y").As<int32_t>(), ElementsAre(20));
  EXPECT_THAT(Run(registered.id()), EndedAs(v1::REFUSED, "no graph"));
  EXPECT_THAT(connection().RemoveGraph(registered.id()), FailsWith(StatusCode::kNotFound, "graph"));
}

TEST_P(Graphs, OfOneStructureShareAPlanButNotTheirValues) {
  const auto submit = [&](int value) {
    return Run(
        absl::StrCat("params: {a: {dtype: i32, value: ", value, "}}\n",
                     "data: {x: {dtype: i32, values: [", value, ", 1]}}\n",
                     "tasks: [{for_each: 'x(i) *= a;', over: x, update: [x]}]\noutputs: [x]"));
  };
  EXPECT_THAT(submit(2).outputs.at("x").As<int32_t>(), ElementsAre(4, 2));
  const client::JobResult again = submit(3);
  EXPECT_THAT(again.outputs.at("x").As<int32_t>(), ElementsAre(9, 3));
  EXPECT_EQ(again.stats.plans_built(), 0);
  EXPECT_EQ(again.stats.kernels_compiled(), 0);
}

TEST_P(Graphs, FindTheirStoredDataByNameAtEachRun) {
  Put("x", MakeLayout(v1::I32, {1}), Ints({1}));
  const uint64_t graph = Register(R"(
    data: {x: {stored: x}}
    tasks: [{for_each: "x(0) += 1;", update: [x]}])");
  ASSERT_THAT(Run(graph), Succeeded());
  Put("x", MakeLayout(v1::I32, {1}), Ints({10}));
  ASSERT_THAT(Run(graph), Succeeded());
  EXPECT_THAT(Stored("x"), ElementsAre(11));
  Put("x", MakeLayout(v1::I32, {2}), Ints({1, 2}));
  EXPECT_THAT(Run(graph), EndedAs(v1::REFUSED, "is i32[1], but the stored data \"x\" is i32[2]"));
  Must(connection().FreeData(ByName("x")));
  EXPECT_THAT(Run(graph), EndedAs(v1::REFUSED, "no data named \"x\""));
}

TEST_P(Graphs, LeaveWhatTheyCopyUnchanged) {
  Put("start", MakeLayout(v1::I32), Ints({5}));
  v1::Graph graph = Must(Load(R"(
    data: {x: {dtype: i32}}
    tasks: [{for_each: "x += 1;", update: [x]}]
    outputs: [x])"));
  *graph.mutable_data(0)->mutable_copy_of() = ByName("start");
  EXPECT_THAT(Must(connection().Submit(graph)).outputs.at("x").As<int32_t>(), ElementsAre(6));
  EXPECT_THAT(Stored("start"), ElementsAre(5));
}

}  // namespace
}  // namespace weft::test
