// CUDA code that wasn't written for Weft: host functions to capture, whole programs, and CUB.

#include <filesystem>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/transport/temp_directory.h"
#include "tests/calls/nvcc.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

std::string TestData(const std::string& name) {
  return std::filesystem::absolute("tests/calls/testdata/" + name);
}

class OnGpu : public DaemonTest {
 protected:
  client::JobResult RunWithLibrary(const std::string& yaml) { return Run(WithLibrary(yaml)); }

  static std::string WithLibrary(const std::string& yaml) {
    static const client::TempDirectory directory = Must(client::TempDirectory::Create());
    const std::filesystem::path library = directory.path() / "captured.so";
    if (!exists(library)) BuildCaptureLibrary(TestData("captured.cu"), library);
    return absl::StrCat("modules: [", library.string(), "]\n", yaml);
  }
};

class Capture : public OnGpu {};
class ExistingKernels : public OnGpu {};
INSTANTIATE_TEST_SUITE_P(On, Capture, testing::Values(Backend::kCuda),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(On, ExistingKernels, testing::Values(Backend::kCuda),
                         testing::PrintToStringParamName());

constexpr char kCubSum[] = R"(
data: {x: {dtype: i32, shape: [60000]}, total: {dtype: i32}}
tasks:
  - {for_each: "x(i) = i;", over: x, write: [x]}
  - {capture: cub_sum, args: [{read: x}, {write: total}]}
outputs: [total])";

TEST_P(Capture, RecordsCub) {
  const client::JobResult job = RunWithLibrary(kCubSum);
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("total").As<int32_t>(), ElementsAre(30000 * 59999));
}

TEST_P(Capture, RecordsThrustInsideALoop) {
  const client::JobResult job = RunWithLibrary(R"(
data: {x: {dtype: i32, shape: [100003]}}
tasks:
  - {for_each: "x(i) = i;", over: x, write: [x]}
  - repeat: 3
    tasks:
      - {for_each: "x(i) = x(i) * 7 % 100003;", over: x, update: [x]}
      - {capture: thrust_sort, args: [{update: x}]}
outputs: [x])");
  ASSERT_THAT(job, Succeeded());
  std::vector<int32_t> ascending(100003);
  std::iota(ascending.begin(), ascending.end(), 0);
  EXPECT_TRUE(job.outputs.at("x").As<int32_t>() == ascending);
}

TEST_P(Capture, RecordsCublas) {
  BuildCaptureLibrary(TestData("captured_cublas.cu"), directory() / "dot.so", {"-lcublas"});
  const client::JobResult job = Run(R"(
modules: [dot.so]
data:
  x: {dtype: f64, shape: [50000], fill: 2}
  y: {dtype: f64, shape: [50000], fill: 3}
  product: {dtype: f64}
tasks: [{capture: dot, args: [{read: x}, {read: y}, {write: product}]}]
outputs: [product])");
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("product").As<double>(), ElementsAre(300000));
}

TEST_P(Capture, LaterTasksWaitForEveryLeafOrForNone) {
  const client::JobResult job = RunWithLibrary(R"(
data: {x: {dtype: i32, shape: [10], fill: 0}, y: {dtype: i32, shape: [200000], fill: 0}}
tasks:
  - repeat: 2
    tasks:
      - {capture: two_leaves, args: [{update: x}, {update: y}]}
      - {capture: nothing, args: [{update: x}, {update: y}]}
      - {for_each: "y(i) = 10 * y(i) + x(0);", over: y, read: [x], update: [y]}
outputs: [y])");
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("y").As<int32_t>(), Each(232));
}

TEST_P(Capture, SeesEachRunsParametersAndBindings) {
  const uint64_t graph = Register(WithLibrary(R"(
params: {amount: {dtype: i32, value: 0}}
data: {x: {dtype: i32, shape: [2], fill: 0}, total: {dtype: i32}}
tasks:
  - {capture: add_amount, args: [{update: x}, {param: amount}]}
  - {capture: cub_sum, args: [{read: x}, {write: total}]}
outputs: [total])"));
  for (int run = 1; run <= 6; ++run) {
    const std::string name = absl::StrCat("x", run);
    Put(name, client::MakeLayout(v1::I32, {2}), client::BytesOf<int32_t>({run, 0}));
    v1::RunOptions options;
    (*options.mutable_bindings())["x"] = client::ByName(name);
    (*options.mutable_parameters())["amount"].set_integer(100 * run);
    const client::JobResult job = Run(graph, options);
    ASSERT_THAT(job, Succeeded());
    EXPECT_THAT(job.outputs.at("total").As<int32_t>(), ElementsAre(201 * run));
  }
}

TEST_P(Capture, IsToldTheTypeAndShapeOfEachArgument) {
  EXPECT_THAT(RunWithLibrary(R"(
data: {x: {dtype: f32, shape: [2, 3], fill: 0}, none: {dtype: u8, shape: [0], fill: 0}}
tasks: [{capture: describe, args: [{update: x}, {read: none}, {i16: 7}]}])"),
              EndedAs(v1::FAILED, "(data 12: 2 3)(empty 6: 0)(value 3: 2 bytes)"));
}

TEST_P(Capture, WhatCannotBeCapturedFailsOnlyItsOwnJob) {
  const std::pair<const char*, const char*> cases[] = {
      {"synchronises", "made a call that can't be captured"},
      {"synchronises_device", "made a call that can't be captured"},
      {"allocates", "made a call that can't be captured"},
      {"uses_default_stream", "made a call that can't be captured"},
      {"allocates_on_stream", "allocates on its stream"},
      {"calls_back", "host callback"},
      {"never_joins", "never joined"},
      {"throws", "threw: out of luck"},
      {"wants_too_much", "bytes of scratch memory"},
  };
  int extent = 1000;
  for (const auto& [function, message] : cases) {
    SCOPED_TRACE(function);
    const client::JobResult failed = RunWithLibrary(absl::StrCat(
        "data: {x: {dtype: i32, shape: [4], fill: 0}}\ntasks: [{name: culprit, capture: ", function,
        ", args: [{update: x}]}]"));
    EXPECT_THAT(failed, EndedAs(v1::FAILED, message));
    EXPECT_THAT(failed, EndedAs(v1::FAILED, "culprit"));

    // A new extent, so that the function is called again.
    const client::JobResult next = RunWithLibrary(absl::StrCat("sizes: {n: ", ++extent, "}", R"(
data: {x: {dtype: i32, shape: [n], fill: 1}, y: {dtype: i32, shape: [1], fill: 0}, total: {dtype: i32}}
tasks:
  - {capture: two_leaves, args: [{update: x}, {update: y}]}
  - {capture: cub_sum, args: [{read: x}, {write: total}]}
outputs: [total])"));
    ASSERT_THAT(next, Succeeded());
    EXPECT_THAT(next.outputs.at("total").As<int32_t>(), ElementsAre(2 * extent));
  }
}

TEST_P(ExistingKernels, AWholeProgramServesUnchangedWithEitherCompiler) {
  const std::string rest = R"(
data: {x: {dtype: f32, shape: [1000], fill: 2}, y: {dtype: f32, shape: [1000], fill: 1}}
tasks: [{kernel: saxpy, grid: 8, block: 128, args: [{i32: 1000}, {f32: 3}, {read: x}, {update: y}]}]
outputs: [y])";
  const std::string file = TestData("program.cu");
  for (const char* compiler : {"nvrtc", "nvcc"}) {
    const client::JobResult job =
        Run("modules: [{file: " + file + ", compiler: " + compiler + "}]" + rest);
    ASSERT_THAT(job, Succeeded());
    EXPECT_THAT(job.outputs.at("y").As<float>(), Each(7));
  }
}

TEST_P(ExistingKernels, AKernelMayUseCub) {
  WriteFile("block_sums.cu", R"(
#include <cub/block/block_reduce.cuh>

__global__ void block_sums(const int* x, int* sums) {
  using Reduce = cub::BlockReduce<int, 128>;
  __shared__ Reduce::TempStorage storage;
  const int sum = Reduce(storage).Sum(x[blockIdx.x * 128 + threadIdx.x]);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
})");
  const client::JobResult job = Run(R"(
modules: [block_sums.cu]
data: {x: {dtype: i32, shape: [256]}, sums: {dtype: i32, shape: [2]}}
tasks:
  - {for_each: "x(i) = i;", over: x, write: [x]}
  - {kernel: block_sums, grid: 2, block: 128, args: [{read: x}, {write: sums}]}
outputs: [sums])");
  ASSERT_THAT(job, Succeeded());
  EXPECT_THAT(job.outputs.at("sums").As<int32_t>(), ElementsAre(8128, 8128 + 128 * 128));
}

}  // namespace
}  // namespace weft::test
