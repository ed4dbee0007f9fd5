#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <vector>

#include "server/compiler/testing.h"
#include "server/worker/backend/cpu/grid/grid.h"

namespace weft::test {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kThreadKernels[] = {
    "reverse_static", "reverse_dynamic<int>", "barrier_votes", "early_exits", "shuffles",
    "warp_votes",     "aggregated_count",     "atomics",       "tiles",       "grid_rotation"};

Graph ThreadKernels() {
  std::vector<Kernel> kernels;
  for (const std::string_view name : kThreadKernels) {
    kernels.push_back(Repeated(Global(std::string(name), {Out(kI32)})));
  }
  return GraphOf({Source(TestData("threads.cu"))}, kernels);
}

KernelId IdOf(std::string_view name) {
  return KernelId(std::ranges::find(kThreadKernels, name) - kThreadKernels);
}

absl::StatusOr<std::vector<int>> RunThreads(std::string_view name, bool cooperative = false) {
  static const CompiledGraph compiled = MustCompile(ThreadKernels());
  std::vector<int> out(288);
  WEFT_RETURN_IF_ERROR(
      Launch(compiled.code[IdOf(name)],
             {.grid = {3}, .block = {96}, .shared_bytes = 384, .cooperative = cooperative},
             Pack(out.data())));
  return out;
}

absl::StatusOr<std::vector<int>> ForEachThread(const std::function<int(int block, int t)>& value) {
  std::vector<int> values;
  for (int at = 0; at < 288; ++at) values.push_back(value(at / 96, at % 96));
  return values;
}

TEST(CpuKernel, SharesStaticAndDynamicMemoryWithinABlock) {
  const auto reversed = ForEachThread([](int block, int t) { return 96 * block + 95 - t; });
  EXPECT_EQ(RunThreads("reverse_static"), reversed);
  EXPECT_EQ(RunThreads("reverse_dynamic<int>"), reversed);
}

TEST(CpuKernel, BarriersCountVotes) {
  EXPECT_EQ(RunThreads("barrier_votes"), ForEachThread([](int, int) { return 32101; }));
}

TEST(CpuKernel, ThreadsThatHaveExitedHoldUpNoBarrier) {
  EXPECT_EQ(RunThreads("early_exits"),
            ForEachThread([](int, int t) { return t / 32 == 1 ? 95 - t : 0; }));
}

TEST(CpuKernel, ShufflesRespectTheirWidths) {
  EXPECT_EQ(RunThreads("shuffles"), ForEachThread([](int, int t) {
              const int lane = t % 32;
              return 1000000 * (lane / 8 * 8 + 3) + 10000 * (lane % 16 < 2 ? lane : lane - 2) +
                     100 * (lane < 27 ? lane + 5 : lane) + (lane ^ 9);
            }));
}

TEST(CpuKernel, WarpsVoteMatchAndReduceUnderMasks) {
  EXPECT_EQ(RunThreads("warp_votes"), ForEachThread([](int, int t) { return t % 2 ? 256 : 240; }));
  EXPECT_EQ(RunThreads("aggregated_count").value()[0], 96);
}

TEST(CpuKernel, AtomicsLoseNoUpdate) {
  std::vector<int> out = RunThreads("atomics").value();
  out.resize(14);
  EXPECT_THAT(out, ElementsAre(576, -288, 287, -287, 255, 288, 88, 12, std::bit_cast<int>(144.0F),
                               1, 1, 5, 1, 0));
}

TEST(CpuKernel, TilesReduceAndScan) {
  EXPECT_EQ(RunThreads("tiles"), ForEachThread([](int, int t) {
              return 10000 * (t / 8 * 64 + 28) + 200 * (t % 8) + t / 8;
            }));
}

TEST(CpuKernel, OnlyACooperativeLaunchSynchronisesItsGrid) {
  EXPECT_EQ(RunThreads("grid_rotation", /*cooperative=*/true),
            ForEachThread([](int block, int t) { return (block + 2) % 3 * 96 + t; }));
  EXPECT_THAT(RunThreads("grid_rotation").status().message(), HasSubstr("cooperative: true"));
}

TEST(CpuKernel, HasCudasNumbersAndFunctions) {
  const Graph graph = GraphOf({Source(TestData("numbers.cu"))}, {Global("numbers", {Out(kI32)})});
  int failed_line = 0;
  WEFT_ASSERT_OK(Launch(MustCompile(graph).code.front(), {}, Pack(&failed_line)));
  EXPECT_EQ(failed_line, -1);
  WEFT_ASSERT_OK(Compile(graph, kH100).status());
}

TEST(CpuKernel, GivesPtxsResultsAtTheEdges) {
  const Graph graph =
      GraphOf({Source(TestData("instructions.cu"))}, {Global("instructions", {Out(kI32)})});
  int failed_line = 0;
  WEFT_ASSERT_OK(Launch(MustCompile(graph).code.front(), {}, Pack(&failed_line)));
  EXPECT_EQ(failed_line, -1);
}

TEST(CpuKernel, RunsLockstepSpinsNamedBarriersCubAndAsynchronousCopies) {
  std::vector<Kernel> kernels;
  for (const char* name :
       {"lockstep", "spinning", "named_barriers", "with_cub", "copies_and_barriers"}) {
    kernels.push_back(Global(name, {Out(kI32)}));
  }
  const CompiledGraph compiled = MustCompile(GraphOf({Source(TestData("together.cu"))}, kernels));
  for (const KernelCode& code : compiled.code) {
    std::vector<int> out(288);
    WEFT_ASSERT_OK(Launch(code, {{3}, {96}}, Pack(out.data())));
    EXPECT_THAT(out, testing::Each(1)) << code.name;
  }
}

TEST(CpuKernel, RefusesABlockBeyondItsLaunchBounds) {
  const CompiledGraph compiled = MustCompile(ThreadKernels());
  EXPECT_EQ(Launch(compiled.code[IdOf("reverse_static")], {{1}, {97}}, Pack(nullptr)).message(),
            "its block has 97 threads, but this kernel allows 1 to 96");
}

const Module kAssorted = Source(R"(#include <stdio.h>
  #include <assert.h>
  struct Pair { char tag; int* out; };
  namespace shapes { static __global__ void places(char step, Pair pair) {
    __syncthreads();
    const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    pair.out[block * 12 + thread] += step * (block * 12 + thread) + pair.tag;
  } }
  extern "C" __global__ void checked(int limit) {
    __syncthreads();
    assert(threadIdx.x < limit);
    if (limit < 0) printf("%d\n", limit);
  }
  __global__ void stuck() { threadIdx.x == 0 ? __syncwarp() : __syncthreads(); }
)");

Graph AssortedKernels() {
  return GraphOf(
      {kAssorted},
      {Repeated(Global("shapes::places", {Value(kI8), {ArgumentType::Kind::kStruct, {}, 16}})),
       Repeated(Global("checked", {Value(kI32)})), Repeated(Global("stuck", {}))});
}

TEST(CpuKernel, EachRowOfATableHasItsOwnGridOfThreeDimensions) {
  struct Pair {
    char tag;
    int* out;
  };
  std::vector<int> first(24 * 12), second(2 * 12);
  WEFT_ASSERT_OK(LaunchTable(MustCompile(AssortedKernels()).code.front(), {2, 3, 2},
                             {{{2, 3, 4}, Pack('\1', Pair{5, first.data()})},
                              {{0}, Pack('\1', Pair{})},
                              {{1, 2}, Pack('\2', Pair{7, second.data()})}}));
  for (int at = 0; at < first.size(); ++at) ASSERT_EQ(first[at], at + 5);
  for (int at = 0; at < second.size(); ++at) ASSERT_EQ(second[at], 2 * at + 7);
}

TEST(CpuKernel, AFailedAssertOrADeadlockEndsOnlyItsLaunch) {
  const CompiledGraph compiled = MustCompile(AssortedKernels());
  const LaunchShape shape = {{4}, {64}};
  for (const int limit : {0, 40}) {
    EXPECT_EQ(Launch(compiled.code.at(1), shape, Pack(limit)).message(),
              "kernels.cu:12: assertion failed: threadIdx.x < limit");
  }
  EXPECT_THAT(Launch(compiled.code.at(2), shape, "").message(), HasSubstr("wait for each other"));
  WEFT_ASSERT_OK(Launch(compiled.code.at(1), shape, Pack(64)));
}

Graph KernelsWithVariables() {
  Kernel add = Repeated(Global("add", {}));
  std::get<GlobalKernel>(add.code).symbols = {{"steps", 8}};
  return GraphOf({Source(R"(
      static __constant__ int steps[2];
      __device__ int total = 100;
      __global__ void add() { total += steps[0] * steps[1]; }
      __global__ void apart(int* out) { *out = 1; })"),
                  Source("__global__ void alone() {}", "other.cu")},
                 {add, Repeated(ForEach("out = total;", 0, {Writes("out", kI32, 0)})),
                  Repeated(Global("apart", {Out(kI32)})), Global("alone", {})});
}

TEST(CpuKernel, KernelsShareTheirModulesVariables) {
  Graph part = KernelsWithVariables();
  part.kernels.resize(1);
  WEFT_ASSERT_OK(Compile(part).status());  // Which the cache must not hand out for the whole.

  const CompiledGraph compiled = MustCompile(KernelsWithVariables());
  const TargetCode& add = compiled.code.front().cpu;
  const std::array<int, 2> steps = {3, 4};
  std::memcpy(VariableAddress(Load({add.plain.path, add.symbols.at(0)})), &steps, sizeof steps);
  int out = 0;
  WEFT_ASSERT_OK(Launch(compiled.code.at(0), {}, ""));
  WEFT_ASSERT_OK(Launch(compiled.code.at(1), Blocks(1), Pack(&out)));
  EXPECT_EQ(out, 112);
  EXPECT_NE(compiled.facts.at(0).variable_group, 0);
  EXPECT_EQ(compiled.facts.at(0).variable_group, compiled.facts.at(1).variable_group);
  EXPECT_EQ(compiled.facts.at(3).variable_group, 0);
}

std::vector<uint32_t> BatchedThreads(const Graph& graph) {
  std::vector<uint32_t> threads;
  const CompiledGraph compiled = MustCompile(graph, kH100);
  for (size_t at = 0; at < compiled.code.size(); ++at) {
    threads.push_back(compiled.facts.at(at).max_batched_threads);
    EXPECT_EQ(std::filesystem::exists(compiled.code.at(at).cuda.batched.path), threads.back() != 0);
  }
  return threads;
}

TEST(BatchedEntry, IsMadeForKernelsWhoseHelpersUseTheBlockIndex) {
  EXPECT_THAT(BatchedThreads(ThreadKernels()), ElementsAre(/*its launch bounds*/ 96, 1024, 1024,
                                                           1024, 1024, 1024, 1024, 1024, 1024, 0));
  EXPECT_THAT(BatchedThreads(AssortedKernels()), ElementsAre(1024, 1024, 1024));
}

TEST(BatchedEntry, IsMadeForEverydayArithmetic) {
  const Module module = Source(R"(
      struct Step { float dt; double h; };
      __global__ void blend(float* y, const float* x, float a, float b) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        y[i] = a * x[i] + b * y[i];
      }
      __global__ void advance(double* y, Step step, int n) {
        const int i = blockIdx.y * n + threadIdx.x;
        y[i] += step.dt * (y[i - 1] - 2 * y[i] + y[i + 1]) / (step.h * step.h) + exp(-0.1 * i * n);
      }
      __global__ void product(float* c, const float* a, const float* b, int n) {
        float sum = 0;
        for (int k = 0; k < n; ++k) sum += a[blockIdx.x * n + k] * b[k * n + threadIdx.x];
        c[blockIdx.x * n + threadIdx.x] = sum;
      }
      __global__ void smooth(float* y, const float* left, const float* own, const float* right) {
        const int t = threadIdx.x;
        y[t] = 0.25f * left[t] + 0.5f * own[t] + 0.25f * right[t] + 1;
      })");
  const ArgumentType step = {ArgumentType::Kind::kStruct, {}, 16};
  EXPECT_THAT(
      BatchedThreads(GraphOf(
          {module}, {Repeated(Global("blend", {Out(kF32), In(kF32), Value(kF32), Value(kF32)})),
                     Repeated(Global("advance", {Out(kF64), step, Value(kI32)})),
                     Repeated(Global("product", {Out(kF32), In(kF32), In(kF32), Value(kI32)})),
                     Repeated(Global("smooth", {Out(kF32), In(kF32), In(kF32), In(kF32)}))})),
      ElementsAre(1024, 1024, 1024, 1024));
}

TEST(BatchedEntry, IsNotMadeForAKernelThatUsesChangingVariables) {
  EXPECT_THAT(BatchedThreads(KernelsWithVariables()), ElementsAre(0, 0, 1024, 0));
}

TEST(BatchedEntry, IsMadeHoweverAKernelAsksForItsBlockAndWithinItsLimits) {
  const Module module = Source(R"(
      __constant__ float weights[3] = {0.25f, 0.5f, 0.25f};
      __global__ void stencil(float* __restrict__ y, const float* __restrict__ x, int n) {
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
          y[i] = weights[0] * x[i] + weights[1] * sinf(x[i + 1]) + weights[2] * x[i + 2];
        }
      }
      __global__ void by_register(unsigned* out) { asm("mov.u32 %0, %%ctaid.x;" : "=r"(*out)); }
      __device__ int Deep(int n) { return n < 2 ? blockIdx.x : Deep(n - 1) * Deep(n - 2) + n; }
      __global__ void recursive(int* out) { *out = Deep(*out); }
      __global__ void __cluster_dims__(2, 1, 1) clustered(int* out) { *out = 1; }
      __global__ void hungry(double* x) {
        double kept[60];
        _Pragma("unroll") for (int i = 0; i < 60; ++i) kept[i] = x[i];
        __syncthreads();
        _Pragma("unroll") for (int i = 0; i < 60; ++i) x[threadIdx.x + i] = kept[i];
      })");
  EXPECT_THAT(
      BatchedThreads(GraphOf(
          {module},
          {Repeated(Global("stencil", {Out(kF32), In(kF32), Value(kI32)})),
           Repeated(Global("by_register", {Out(kU32)})), Repeated(Global("recursive", {Out(kI32)})),
           Repeated(Global("clustered", {Out(kI32)})), Repeated(Global("hungry", {Out(kF64)})),
           Repeated(ForEach("x = blockIdx.x;", 0, {Writes("x", kI32, 0)}))})),
      ElementsAre(1024, 1024, 1024, 0, testing::AllOf(testing::Ge(256), testing::Le(512)), 256));
}

}  // namespace
}  // namespace weft::test
