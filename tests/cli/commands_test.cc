#include <csignal>

#include "client/formats/npy.h"
#include "tests/cli/json_lines.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

using client::Array;
using client::BytesOf;
using client::MakeLayout;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class Commands : public DaemonTest {
 protected:
  std::string Path(const std::string& name) const { return directory() / name; }

  std::string Save(const std::string& name, const Array& array) {
    Must(client::WriteNpy({Path(name)}, array));
    return Path(name);
  }

  // Returns what it prints.
  std::string Succeed(std::vector<std::string> arguments) {
    const ProgramResult result = Weft(std::move(arguments));
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return result.out;
  }

  ProgramResult WeftWithNoDaemon(std::vector<std::string> arguments) {
    return Program(client::ProgramPath("weft"), std::move(arguments),
                   {"WEFT_SERVER=unix:" + Path("none.sock"), "XDG_CACHE_HOME=" + Path("cache")})
        .Wait();
  }
};
WEFT_ON_EACH_BACKEND(Commands);

TEST_P(Commands, StoredDataIsListedChangedByJobsFetchedAndDeleted) {
  Succeed(
      {"data", "put", "w", Save("w.npy", {MakeLayout(v1::I32, {2}), BytesOf<int32_t>({1, 2})})});
  EXPECT_THAT(Succeed({"data", "list"}), AllOf(StartsWith("w "), HasSubstr("i32[2]")));
  EXPECT_EQ(LastLine(Succeed({"data", "list", "--json"}))["bytes"], 8);

  Succeed({"run", WriteFile("job.yaml", R"(
data: {x: {stored: w}}
tasks: [{for_each: "x(i) *= 10;", over: x, update: [x]}])")});
  Succeed({"data", "get", "w", Path("back.npy")});
  EXPECT_THAT(Must(client::ReadNpy({Path("back.npy")})).As<int32_t>(), ElementsAre(10, 20));

  Succeed({"data", "delete", "w"});
  EXPECT_EQ(Succeed({"data", "list"}), "");
  const ProgramResult gone = Weft({"data", "get", "w", Path("back.npy")});
  EXPECT_EQ(gone.exit_code, 2);
  EXPECT_THAT(gone.err, HasSubstr("\"w\""));
}

TEST_P(Commands, StoredDataMayBeTiledAndBf16) {
  const Array floats{MakeLayout(v1::F32, {2, 3}), BytesOf<float>({1, 2, 3, 4, 5, 6})};
  Succeed({"data", "put", "--tile", "2,2", "m", Save("m.npy", floats), "--dtype", "bf16"});
  EXPECT_THAT(Succeed({"data", "list"}), HasSubstr("bf16[2, 3] in tiles of 2 x 2"));
  EXPECT_THAT(Succeed({"run", WriteFile("job.yaml", R"yaml(
data: {m: {stored: m}}
tasks: [{emit: "m.tile(0, m.tiles(1) - 1)"}])yaml")}),
              HasSubstr("[[3],\n   [6]]"));
  Succeed({"data", "get", "m", Path("back.npy")});
  EXPECT_EQ(Must(client::ReadNpy({Path("back.npy")})).bytes, floats.bytes);
}

TEST_P(Commands, StatusShowsTheDevicesAndWhatIsKept) {
  Put("w", MakeLayout(v1::U8, {1}), "a");
  EXPECT_THAT(Succeed({"status"}), AllOf(HasSubstr("device:0"), HasSubstr("device:1")));
  Json status = LastLine(Succeed({"status", "--json", "--server", daemon().address()}));
  EXPECT_EQ(status["devices"][1]["backend"], on_cuda() ? "cuda" : "cpu");
  EXPECT_EQ(status["data"], 1);
}

TEST_P(Commands, ALargeFileGoesInAndComesOutAndLeavesNothingBehind) {
  std::vector<int64_t> values(1 << 20);
  for (size_t at = 0; at < values.size(); ++at) values[at] = at * at;
  const std::string input = Save("x.npy", {MakeLayout(v1::I64, {1 << 20}), BytesOf(values)});
  const std::string job = WriteFile("job.yaml", R"(
data: {x: {dtype: i64, values: [0]}}
tasks: [{for_each: "x(i) -= i;", over: x, update: [x]}]
outputs: [x])");
  EXPECT_THAT(Succeed({"run", "--data", "x=" + input, job, "--out", Path("new/out")}),
              StartsWith("x: i64[1048576] = [0, 0, 2, ..., "));
  for (size_t at = 0; at < values.size(); ++at) values[at] -= at;
  EXPECT_TRUE(Must(client::ReadNpy({Path("new/out/x.npy")})).As<int64_t>() == values);
  EXPECT_TRUE(Eventually([&] { return Must(connection().ListData()).empty(); }));
}

TEST_P(Commands, JsonIsExactAndValidForEveryValue) {
  const std::string out = Succeed({"run", "--json", WriteFile("job.yaml", R"(
data:
  u: {dtype: u64, fill: 18446744073709551615}
  f: {dtype: f32, values: [0.1, .nan, -.inf]}
  c: {dtype: c64, fill: 1-2j}
  e: {dtype: bool, shape: [2, 0], fill: true}
tasks: [{emit: u}]
outputs: [f, c, e])")});
  EXPECT_THAT(out, StartsWith(R"({"emit": "u", "value": 18446744073709551615}
{"state": "succeeded", "outputs": {"f": [0.1, "NaN", "-Infinity"], "c": {"re": 1, "im": -2}, )"
                              R"("e": [[], []]}, "stats": {"tasks": 1, "launches": 0, )"));
  EXPECT_EQ(JsonLines(out).size(), 2);
}

TEST_P(Commands, CheckAndNoPassReachTheDaemon) {
  const std::string job = WriteFile("job.yaml", R"(
data: {x: {dtype: i32, shape: [4], fill: 4}}
modules: [{source: "__global__ void set(int* x) { x[x[0]] = 1; }", unchecked: true}]
tasks: [{name: stray, kernel: set, grid: 1, block: 1, args: [{update: x}]}])");
  Succeed({"run", job, "--no-pass", "batch"});
  const ProgramResult checked = Weft({"run", job, "--check"});
  EXPECT_EQ(checked.exit_code, 1);
  EXPECT_THAT(checked.err, HasSubstr("\"stray\""));
  const ProgramResult unknown = Weft({"run", job, "--no-pass", "bach"});
  EXPECT_EQ(unknown.exit_code, 2);
  EXPECT_THAT(unknown.err, HasSubstr("bach"));
}

TEST_P(Commands, EventsPassBetweenClientsAndJobs) {
  const auto job = StartWeft({"run", WriteFile("job.yaml", R"(
tasks: [{await: go, path: p}, {signal: done, path: p}])")});
  Succeed({"signal", "go"});
  Succeed({"await", "done"});
  EXPECT_EQ(job->Wait().exit_code, 0);
  EXPECT_EQ(Weft({"await", "done", "--deadline", "0.05"}).exit_code, 1);
}

TEST_P(Commands, AJobFailsAtItsDeadline) {
  const ProgramResult result =
      Weft({"run", WriteFile("job.yaml", "tasks: [{await: never}]"), "--deadline", "0.05"});
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.err, HasSubstr("deadline"));
}

TEST_P(Commands, CtrlCCancelsEvenAJobThatWritesNamedData) {
  Put("w", MakeLayout(v1::I64), BytesOf<int64_t>({0}));
  const auto run = StartWeft({"run", "--json", WriteFile("job.yaml", R"(
data: {w: {stored: w}}
tasks:
  - {emit: w}
  - {repeat: 1e15, tasks: [{for_each: "w += 1;", update: [w]}]})")});
  ASSERT_TRUE(Eventually([&] { return !run->OutputSoFar().empty(); }));
  kill(run->pid(), SIGINT);
  const ProgramResult result = run->Wait();
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_EQ(LastLine(result.out)["state"], "failed");
  EXPECT_EQ(Must(connection().GetStatus()).running_jobs(), 0);
}

TEST_P(Commands, LocalStartsAPrivateDaemonAndSaysSo) {
  const std::string job = WriteFile("job.yaml", "data: {t: {dtype: i8, fill: 7}}\noutputs: [t]");
  const ProgramResult result =
      WeftWithNoDaemon({"run", job, "--local", "--devices", DeviceList(1)});
  EXPECT_EQ(result.exit_code, 0) << result.err;
  EXPECT_EQ(result.out, "t = 7\n");
  EXPECT_THAT(result.err, HasSubstr("private daemon"));

  const ProgramResult refused =
      WeftWithNoDaemon({"run", job, "--local", "--devices", "tpu", "--json"});
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_THAT(LastLine(refused.out).value("error", ""), HasSubstr("tpu"));
}

TEST_P(Commands, WithNoDaemonAGoodJobExitsWithThreeAndABadOneWithTwo) {
  const std::string good = WriteFile("good.yaml", "tasks: []");
  const std::pair<std::vector<std::string>, int> cases[] = {
      {{"run", good}, 3},
      {{"status"}, 3},
      {{"data", "list"}, 3},
      {{"run", WriteFile("stored.yaml", "data: {w: {stored: w}, z: {like: w}}")}, 3},
      {{"run", WriteFile("bad.yaml", "task: []")}, 2},
      {{"run", Path("missing.yaml")}, 2},
      {{"run", good, "--param", "n"}, 2},
      {{"run", good, "--deadline", "nan"}, 2},
      {{"run", good, "--devices", "cpu"}, 2},
      {{"run", good, "--out", good}, 2},
      {{"run", good, "--jsn"}, 2},
      {{"data", "put", "w", good}, 2},
  };
  for (auto [arguments, exit_code] : cases) {
    arguments.emplace_back("--json");
    const ProgramResult result = WeftWithNoDaemon(arguments);
    EXPECT_EQ(result.exit_code, exit_code) << result.err;
    EXPECT_EQ(LastLine(result.out)["state"], "failed") << result.err;
  }
}

}  // namespace
}  // namespace weft::test
