// What chained entries are made of. These need NVRTC, and no GPU.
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

}  // namespace
}  // namespace weft::test
