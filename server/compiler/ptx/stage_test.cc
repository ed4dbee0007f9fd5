// What chained entries are made of. These need NVRTC, and no GPU.
#include "server/compiler/ptx/stage.h"

#include "absl/strings/str_cat.h"
#include "server/compiler/testing.h"

namespace weft::test {
namespace {

constexpr char kKernels[] = R"(
extern __shared__ float dynamic[];
__constant__ int primes[4] = {2, 3, 5, 7};
__device__ __noinline__ float square(float x) { return x * x; }
__device__ __noinline__ unsigned own_block() { return blockIdx.x; }

__global__ void returns_early(float* y, const float* __restrict__ x) {
  if (threadIdx.x > 9) return;
  y[threadIdx.x] = __ldg(x + 1) + x[blockIdx.y * gridDim.x];
}
__global__ void __launch_bounds__(64) uses_everything(float* y, const float* x) {
  assert(x != nullptr);
  printf("%d%%\n", primes[threadIdx.x % 4]);
  y[0] = square(dynamic[1]) + sin(double(x[0]));
}
__global__ void all_synchronise(float* y, const float* x) {
  __shared__ float sums[64];
  sums[threadIdx.x] = x[threadIdx.x];
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  __syncthreads();
  y[threadIdx.x] = sums[0];
}
__global__ void leaves_a_barrier(float* y, const float* x) {
  if (x[threadIdx.x] < 0) return;
  y[threadIdx.x] = 1;
  __syncthreads();
  y[threadIdx.x + 64] = y[0];
}
__global__ void leaves_a_shuffle(float* y, const float* x) {
  __syncthreads();
  if (x[threadIdx.x] < 0) return;
  y[threadIdx.x] = __shfl_down_sync(~0U, x[0], 1);
}
__global__ void asks_in_a_helper(float* y, const float*) { y[own_block()] = 1; }
)";

CompiledGraph CompileWithTasks(const std::vector<std::string>& names, int tasks_each,
                               uint32_t blocks = 1) {
  std::vector<Kernel> kernels;
  for (const std::string& name : names)
    kernels.push_back(Global(name, {Out(DType::kF32), In(DType::kF32)}));
  Graph graph = GraphOf({Source(kKernels)}, kernels);
  for (uint32_t kernel = 0; kernel < names.size(); ++kernel) {
    graph.tasks.insert(graph.tasks.end(), tasks_each,
                       {KernelTask{KernelId{kernel}, {.grid = {blocks}}}});
  }
  return MustCompile(graph, kH100);
}

TEST(KernelGroups, HoldWhatCanBeAStageAndLoopOnlyWhereThreadsEndTogether) {
  const CompiledGraph compiled =
      CompileWithTasks({"returns_early", "uses_everything", "all_synchronise", "leaves_a_barrier",
                        "leaves_a_shuffle", "asks_in_a_helper"},
                       4);

  std::vector<std::string> summary;
  for (const KernelFacts& facts : compiled.facts) {
    summary.push_back(facts.kernel_group == 0
                          ? "alone"
                          : absl::StrCat(facts.may_loop ? "loops " : "overlaps ",
                                         facts.max_chained_threads == 64));
  }
  EXPECT_THAT(summary, testing::ElementsAre("loops 0", "loops 1", "loops 0", "overlaps 0",
                                            "overlaps 0", "alone"));
  EXPECT_EQ(compiled.code[KernelId{0}].cuda.chained.path,
            compiled.code[KernelId{4}].cuda.chained.path);
}

TEST(KernelGroups, AreNotCompiledForAFewTasksOrForLargeOnes) {
  EXPECT_EQ(CompileWithTasks({"returns_early"}, 2).facts.front().kernel_group, 0);
  EXPECT_EQ(CompileWithTasks({"returns_early"}, 100, /*blocks=*/1000).facts.front().kernel_group,
            0);
  EXPECT_EQ(CompileWithTasks({"returns_early"}, 100).facts.front().kernel_group, 1);
}

std::optional<StageCode> StageOf(std::string_view parameters, std::string_view body) {
  const std::string ptx = absl::StrCat(".version 9.0\n.target sm_90\n.address_size 64\n",
                                       ".visible .entry k(", parameters, ")\n{\n", body, "\n}\n");
  return StageExtractor(ptx).Stage("k", "own_");
}

TEST(Stages, ReadTheirArgumentsFromTheRowAndNothingByANonCoherentLoad) {
  const StageCode stage = StageOf(".param .u8 a, .param .align 4 .b8 b[60], .param .u64 c",
                                  "ld.param.u64 %rd2, [b+8]; ld.param.u64 %rd1, [c]; "
                                  "ld.global.nc.v2.f32 {%f1, %f2}, [%rd1]; ret;")
                              .value();

  EXPECT_THAT(stage.body, testing::HasSubstr("add.u64 c, weft_arguments, 72;"));
  EXPECT_THAT(stage.body, testing::HasSubstr("mov.b64 %rd2, weft_word2; ld.shared.u64 %rd1, [c]; "
                                             "ld.global.v2.f32 {%f1, %f2}, [%rd1]; bra weft_end;"));
}

TEST(Stages, EndTheirThreadsIfOthersMayBeWaitingForThem) {
  for (const char* wait : {"shfl.sync.idx.b32 %r1, %r2, 0, 31, -1;", "bar.warp.sync -1;",
                           "vote.sync.ballot.b32 %r1, %p2, -1;", "match.any.sync.b32 %r1, %r2, -1;",
                           "redux.sync.add.s32 %r1, %r2, -1;", "bar.sync 0;"}) {
    const StageCode leaves =
        StageOf("", absl::StrCat("@%p1 bra done; ", wait, " done: ret;")).value();
    EXPECT_FALSE(leaves.may_loop) << wait;
    EXPECT_THAT(leaves.body, testing::HasSubstr("weft_end: exit;"));

    const StageCode stays = StageOf("", absl::StrCat(wait, " @%p1 bra done; done: ret;")).value();
    EXPECT_TRUE(stays.may_loop) << wait;
    EXPECT_THAT(stays.body, testing::Not(testing::HasSubstr("exit")));
  }
}

TEST(Stages, AreNotMadeOfCodeThatWouldBehaveDifferently) {
  EXPECT_TRUE(StageOf("", "mul.f32 %f1, %f2, %f3;"));
  EXPECT_FALSE(StageOf("", "mov.u64 %rd1, %gridid;"));
  EXPECT_FALSE(StageOf("", "barrier.cluster.arrive;"));
  EXPECT_FALSE(StageOf("", "tex.1d.v4.f32.s32 {%f1, %f2, %f3, %f4}, [%rd1, {%r1}];"));
  EXPECT_FALSE(StageOf(".param .align 16 .b8 a[16]", ""));
}

}  // namespace
}  // namespace weft::test
