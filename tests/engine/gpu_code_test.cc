// Code that has to be seen on a GPU: that it agrees with the CPU, and what only a GPU can run.
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

using client::JobResult;
using ::testing::Each;
using ::testing::ElementsAre;

class GpuCode : public DaemonTest {
 protected:
  void SetUp() override {
    DaemonTest::SetUp();
    if (!IsSkipped()) StartDaemon(1);
  }

  static std::string Module(std::string_view name) {
    return absl::StrCat("modules: [\"",
                        std::filesystem::absolute("server/compiler/testdata").string(), "/", name,
                        "\"]\n");
  }
};
INSTANTIATE_TEST_SUITE_P(On, GpuCode, ::testing::Values(Backend::kCuda),
                         ::testing::PrintToStringParamName());

TEST_P(GpuCode, ThreadsWorkTogetherAsOnTheCpuBatchedOrNot) {
  std::string data = "data:\n";
  std::string tasks = "tasks:\n";
  std::string outputs = "outputs:\n";
  const std::vector<std::string> kernels = {
      "reverse_static", "reverse_dynamic<int>", "barrier_votes", "early_exits",  "shuffles",
      "warp_votes",     "aggregated_count",     "tiles",         "grid_rotation"};
  for (size_t number = 0; number < 3 * kernels.size(); ++number) {
    const std::string& kernel = kernels[number / 3];
    absl::StrAppend(&data, "  x", number, ": {dtype: i32, shape: [288], fill: 0}\n");
    absl::StrAppend(&tasks, "  - {kernel: ", kernel,
                    ", grid: 3, block: 96, shared: 384, args: [{update: x", number, "}]",
                    number % 3 == 0 ? ", place: host" : "",
                    kernel == "grid_rotation" ? ", cooperative: true" : "", "}\n");
    absl::StrAppend(&outputs, "  - x", number, "\n");
  }

  const JobResult job = Run(Module("threads.cu") + data + tasks + outputs);

  ASSERT_THAT(job, Succeeded());
  EXPECT_LT(job.stats.launches(), 3 * kernels.size());
  for (size_t number = 0; number < 3 * kernels.size(); ++number) {
    EXPECT_EQ(job.outputs.at(absl::StrCat("x", number)).As<int32_t>(),
              job.outputs.at(absl::StrCat("x", number / 3 * 3)).As<int32_t>())
        << kernels[number / 3];
  }
}

TEST_P(GpuCode, NumbersAndInstructionsAreThoseThatTheCpuIsTestedFor) {
  for (const std::string name : {"numbers", "instructions"}) {
    const JobResult job = Run(absl::StrCat(
        Module(name + ".cu"), "data: {line: {dtype: i32}}\n", "tasks: [{kernel: ", name,
        ", grid: 1, block: 1, args: [{write: line}]}]\n", "outputs: [line]\n"));

    ASSERT_THAT(job, Succeeded());
    EXPECT_THAT(job.outputs.at("line").As<int32_t>(), ElementsAre(-1)) << name;
  }
}

TEST_P(GpuCode, WarpsInLockstepAndCubGiveWhatTheCpuIsTestedFor) {
  for (const char* kernel :
       {"lockstep", "spinning", "named_barriers", "with_cub", "copies_and_barriers"}) {
    const JobResult job =
        Run(absl::StrCat(Module("together.cu"), "data: {x: {dtype: i32, shape: [288]}}\n",
                         "tasks: [{kernel: ", kernel,
                         ", grid: 3, block: 96, args: [{write: x}]}]\n", "outputs: [x]\n"));

    ASSERT_THAT(job, Succeeded());
    EXPECT_THAT(job.outputs.at("x").As<int32_t>(), ::testing::Each(1)) << kernel;
  }
}

TEST_P(GpuCode, RandomNumbersAreTheCpusBitForBit) {
  const JobResult job = Run(R"(
data: {cpu: {dtype: f64, shape: [2, 100000]}, gpu: {like: cpu}}
tasks:
  - {for_each: &draw "x(0, i) = weft::uniform(7, i, 3); x(1, i) = weft::normal(7, i, 4);", over: [100000],
     write: {x: cpu}, place: host}
  - {for_each: *draw, over: [100000], write: {x: gpu}}
outputs: [cpu, gpu]
)");

  ASSERT_THAT(job, Succeeded());
  EXPECT_TRUE(job.outputs.at("cpu").bytes == job.outputs.at("gpu").bytes);
}

TEST_P(GpuCode, ClustersAndLargeSharedMemoryLaunch) {
  const JobResult job = Run(R"(
modules:
  - source: |
      #include <cooperative_groups.h>
      __global__ void neighbour(int* out) {
        extern __shared__ int words[];
        auto cluster = cooperative_groups::this_cluster();
        words[25000] = blockIdx.x;
        cluster.sync();
        out[blockIdx.x] = cluster.map_shared_rank(words, cluster.block_rank() ^ 1)[25000];
        cluster.sync();
      }
data: {x: {dtype: i32, shape: [4]}}
tasks: [{kernel: neighbour, grid: 4, block: 1, cluster: [2], shared: 102400, args: [{write: x}]}]
outputs: [x]
)");

  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("x").As<int32_t>(), ElementsAre(1, 0, 3, 2));
}

TEST_P(GpuCode, PtxAndCubinsRunAndHaveTheirArgumentsChecked) {
  const std::string source =
      WriteFile("set.cu", "__global__ void set(int* x, int v) { x[threadIdx.x] = v; }");
  for (const std::string kind : {"ptx", "cubin"}) {
    ASSERT_EQ(std::system(absl::StrCat("nvcc -arch=native -", kind, " '", source, "' -o '", source,
                                       ".", kind, "'")
                              .c_str()),
              0);
    const auto run = [&](std::string_view value) {
      return Run(absl::StrCat(
          "{modules: [set.cu.", kind, "], data: {x: {dtype: i32, shape: [4]}}, outputs: [x], ",
          "tasks: [{kernel: set, grid: 1, block: 4, args: [{write: x}, ", value, "]}]}"));
    };

    EXPECT_THAT(run("{i64: 9}"), EndedAs(v1::REFUSED, "argument 2"));
    const JobResult job = run("{i32: 9}");
    ASSERT_THAT(job, Succeeded());
    EXPECT_THAT(job.outputs.at("x").As<int32_t>(), Each(9));
  }
}

}  // namespace
}  // namespace weft::test
