// What the engine promises across jobs: reuse, failure, eviction and checking.
#include <csignal>

#include "absl/strings/str_cat.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

using client::ByName;
using client::BytesOf;
using client::JobResult;
using client::MakeLayout;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Engine : public DaemonTest {
 protected:
  void PutInts(const std::string& name, int32_t value, int64_t count = 4) {
    Put(name, MakeLayout(v1::I32, {count}), BytesOf(std::vector<int32_t>(count, value)));
  }
  std::vector<int32_t> Get(const std::string& name) {
    return Must(connection().Download(ByName(name))).As<int32_t>();
  }
  v1::DaemonStatus Status() { return Must(connection().GetStatus()); }

  static v1::RunOptions With(int64_t a) {
    v1::RunOptions options;
    (*options.mutable_parameters())["a"].set_integer(a);
    return options;
  }

  // Both jobs go down one stream before either is awaited.
  std::pair<JobResult, JobResult> RunPipelined(uint64_t first, uint64_t second) {
    const auto stream = connection().OpenRunStream();
    stream->Send(first);
    stream->Send(second);
    JobResult one = Must(stream->ReceiveJob());
    return {std::move(one), Must(stream->ReceiveJob())};
  }
};
WEFT_ON_EACH_BACKEND(Engine);

MATCHER(BuiltNothing, "") { return arg.stats.plans_built() == 0 && arg.stats.graphs_built() == 0; }

TEST_P(Engine, AnUnchangedRunCopiesAndBuildsNothingNorDoesANewParameterOrBinding) {
  StartDaemon(1);
  PutInts("x", 1);
  PutInts("other", 100);
  Must(connection().DeclareData([] {
    v1::DeclareDataRequest request;
    request.set_name("y");
    *request.mutable_layout() = MakeLayout(v1::I32, {4});
    return request;
  }()));
  const uint64_t graph = Register(R"(
params: {a: {dtype: i32, value: 2}}
data:
  x: {stored: x, dtype: i32, shape: [4]}
  y: {stored: y, dtype: i32, shape: [4]}
  v: {dtype: i32, values: [1, 2, 3, 4]}
  z: {like: v}
tasks:
  - {fill: z, value: a}
  - {copy: x, to: y}
  - {for_each: "z(i) += a * v(i) + y(i);", over: z, read: [v, y], update: [z]}
outputs: [z]
)");
  const JobResult first = Run(graph);
  ASSERT_THAT(first, Succeeded());
  EXPECT_EQ(first.stats.bytes_copied(), 32);
  EXPECT_GT(first.stats.graphs_built(), 0);

  const JobResult again = Run(graph);
  EXPECT_THAT(again, BuiltNothing());
  EXPECT_EQ(again.stats.bytes_copied(), 0);
  EXPECT_THAT(again.outputs.at("z").As<int32_t>(), ElementsAre(5, 7, 9, 11));

  const JobResult changed = Run(graph, With(10));
  EXPECT_THAT(changed, BuiltNothing());
  EXPECT_EQ(changed.stats.bytes_copied(), 0);
  EXPECT_GE(changed.stats.nodes_updated(), on_cuda() ? 2 : 0);
  EXPECT_THAT(changed.outputs.at("z").As<int32_t>(), ElementsAre(21, 31, 41, 51));

  v1::RunOptions rebound;
  (*rebound.mutable_bindings())["x"] = ByName("other");
  ASSERT_THAT(Run(graph, rebound), Succeeded());
  ASSERT_THAT(Run(graph), BuiltNothing());
  const JobResult other = Run(graph, rebound);
  EXPECT_THAT(other, BuiltNothing());
  EXPECT_THAT(other.outputs.at("z").As<int32_t>(), ElementsAre(104, 106, 108, 110));
}

TEST_P(Engine, ADeadWorkerFailsItsJobWithTheCauseAndOtherDataStaysOnTheDevice) {
  StartDaemon(1);
  PutInts("kept", 1);
  PutInts("spoilt", 1);
  const uint64_t add = Register(R"(
data: {kept: {stored: kept, dtype: i32, shape: [4]}}
tasks: [{for_each: "kept(i) += 1;", over: kept, update: [kept]}]
)");
  const uint64_t fault = Register(R"(
data:
  kept: {stored: kept, dtype: i32, shape: [4]}
  spoilt: {stored: spoilt, dtype: i32, shape: [4]}
tasks: [{for_each: "spoilt(0) = 7; assert(kept(0) < 0);", read: [kept], update: [spoilt]}]
)");
  ASSERT_THAT(Run(add), Succeeded());

  const auto [failed, behind] = RunPipelined(fault, add);

  EXPECT_EQ(failed.state, v1::FAILED);
  EXPECT_THAT(failed.status.message(), testing::ContainsRegex("assert|ASSERT"));
  EXPECT_THAT(behind, Succeeded());
  EXPECT_EQ(behind.stats.bytes_copied(), 0);
  EXPECT_THAT(Get("kept"), Each(3));
  EXPECT_EQ(Status().workers_replaced(), 1);
  EXPECT_THAT(connection().Download(ByName("spoilt")).status().message(),
              HasSubstr(absl::StrCat("job ", failed.id)));
  EXPECT_THAT(Run(fault), EndedAs(v1::REFUSED, absl::StrCat("is failed: job ", failed.id)));
  ASSERT_THAT(
      Run("{data: {s: {stored: spoilt, dtype: i32, shape: [4]}}, tasks: [{fill: s, value: 5}]}"),
      Succeeded());
  EXPECT_THAT(Get("spoilt"), Each(5));
}

TEST_P(Engine, AKilledWorkerAndAKilledDeviceManagerAreReplaced) {
  StartDaemon(1);
  PutInts("x", 1);
  const uint64_t add = Register(R"(
data: {x: {stored: x, dtype: i32, shape: [4]}}
tasks: [{for_each: "x(i) += 1;", over: x, update: [x]}]
)");
  ASSERT_THAT(Run(add), Succeeded());
  const v1::DaemonStatus before = Status();
  ASSERT_GT(before.worker_pid(), 0);
  ASSERT_GT(before.keeper_pid(), 0);

  kill(before.worker_pid(), SIGKILL);
  kill(before.keeper_pid(), SIGKILL);

  ASSERT_TRUE(Eventually([&] { return Status().workers_replaced() == 1; }));
  EXPECT_THAT(Run(add), Succeeded());
  EXPECT_THAT(Get("x"), Each(3));
  EXPECT_NE(Status().keeper_pid(), before.keeper_pid());
}

TEST_P(Engine, TheColdestDataMakesWayAndComesBack) {
  StartDaemon(1, {.device_memory = "4MiB"});
  constexpr int64_t kCount = 3 << 17;  // Two such arrays fit.
  for (const char* name : {"a", "b", "c"}) PutInts(name, 0, kCount);
  const uint64_t add =
      Register(absl::StrCat("{data: {x: {stored: a, dtype: i32, shape: [", kCount,
                            "]}}, tasks: [{for_each: 'x(i) += 1;', over: x, update: [x]}]}"));

  for (const char* name : {"a", "b", "c", "a", "b", "c"}) {
    v1::RunOptions options;
    (*options.mutable_bindings())["x"] = ByName(name);
    ASSERT_THAT(Run(add, options), Succeeded());
  }

  const v1::Piece coldest = Must(connection().InspectData(ByName("a"))).pieces(0);
  EXPECT_EQ(coldest.instances(0).state(), v1::Instance::MODIFIED);
  EXPECT_FALSE(coldest.instances(1).allocated());
  for (const char* name : {"a", "b", "c"}) EXPECT_EQ(Get(name), std::vector<int32_t>(kCount, 2));
  EXPECT_THAT(Run("{data: {big: {dtype: u8, shape: [5000000]}}, tasks: [{fill: big, value: 1}]}"),
              EndedAs(v1::REFUSED, "(big: 5000000), and device:0 has 4194304"));
}

TEST_P(Engine, TenThousandReducersOfAMebibyteFitInLittleMemory) {
  StartDaemon(1);

  const JobResult job = Run(R"(
data: {bins: {dtype: i64, shape: [131072]}}
tasks: [{for: r, range: [0, 10000], tasks: [{for_each: "bins.combine(r % 2, r);", reduce: {bins: sum}}]}]
outputs: [bins]
)");

  ASSERT_THAT(job, Succeeded());
  const std::vector<int64_t> bins = job.outputs.at("bins").As<int64_t>();
  EXPECT_THAT(std::vector(bins.begin(), bins.begin() + 3), ElementsAre(24995000, 25000000, 0));
  EXPECT_LE(Status().devices(0).used_bytes(), 66 << 20);
}

TEST_P(Engine, CheckNamesTheTaskAndTheDataOfEachLie) {
  v1::RunOptions check;
  check.set_check(true);
  const auto run = [&](std::string_view kernel, std::string_view access) {
    return Run(absl::StrCat(R"(
modules:
  - unchecked: true
    source: |
      // Each hides its address, so that its mistake shows only when it runs.
      __device__ __noinline__ void set(unsigned char* x, unsigned char to) { *x = to; }
      __global__ void every(unsigned char* x) { set(x + threadIdx.x, 0xA5); }
      __global__ void past(unsigned char* x) { x[threadIdx.x + 1 + x[threadIdx.x] / 2] = 1; }
      __global__ void before(unsigned char* x) { x[int(threadIdx.x) - 1 + x[threadIdx.x] / 2] = 1; }
data: {x: {dtype: u8, shape: [4], fill: 0}}
outputs: [x]
tasks: [{name: liar, grid: 1, block: 4, kernel: )",
                            kernel, ", args: [{", access, ": x}]}]"),
               check);
  };

  EXPECT_THAT(run("every", "read"),
              EndedAs(v1::FAILED, "task \"liar\" changes what it says it only reads: \"x\""));
  EXPECT_THAT(run("past", "update"),
              EndedAs(v1::FAILED, "task \"liar\" writes just past the end of \"x\""));
  EXPECT_THAT(run("before", "update"),
              EndedAs(v1::FAILED, "task \"liar\" writes just before the start of \"x\""));
  const JobResult honest = run("every", "write");
  ASSERT_THAT(honest, Succeeded());
  EXPECT_THAT(honest.outputs.at("x").As<uint8_t>(), Each(0xA5));
}

TEST_P(Engine, JobsThatWaitOnEachOtherFailByName) {
  const auto [one, other] = RunPipelined(Register("tasks: [{await: ping}, {signal: pong}]"),
                                         Register("tasks: [{await: pong}, {signal: ping}]"));

  EXPECT_THAT(one, EndedAs(v1::FAILED, absl::StrCat("job ", other.id, " awaits")));
  EXPECT_THAT(other, EndedAs(v1::FAILED, "wait on each other in a cycle"));
}

TEST_P(Engine, AGraphIsLaunchedFromTheDeviceAndUpdated) {
  StartDaemon(1);
  const uint64_t graph = Register(R"(
device_launch: true
params: {a: {dtype: i32, value: 2}}
data: {x: {dtype: i32, values: [1, 2, 3]}, total: {dtype: i32}}
tasks:
  - {for_each: "x(i) *= a;", over: x, update: [x]}
  - {for_each: "total.combine(x(i));", over: x, read: [x], reduce: {total: sum}}
outputs: [total]
)");

  for (const int a : {2, 5, 7}) {
    const JobResult job = Run(graph, With(a));
    ASSERT_THAT(job, Succeeded());
    EXPECT_THAT(job.outputs.at("total").As<int32_t>(), ElementsAre(6 * a));
  }
  EXPECT_THAT(Run("{device_launch: true, tasks: [{signal: go}]}"),
              EndedAs(v1::REFUSED, "device_launch"));
}

}  // namespace
}  // namespace weft::test
