// More kernels in which threads work together, launched as those of threads.cu are. Each sets every
// thread's element to 1 if what the thread saw is right.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cuda/barrier>

__device__ void Report(int* out, bool is_right) { out[blockIdx.x * 96 + threadIdx.x] = is_right; }

// The last steps of a sum, as code from before __syncwarp has them.
__global__ void lockstep(int* out) {
  __shared__ int staged[96 + 16];
  const int t = threadIdx.x;
  staged[t] = t;
  __syncthreads();
  volatile int* const sums = staged;
  if (t < 32) {
    for (int distance = 32; distance > 0; distance /= 2) sums[t] += sums[t + distance];
  }
  __syncthreads();
  Report(out, staged[0] == 63 * 64 / 2);
}

// Each thread waits for the next one, which hasn't started when threads run one at a time.
__global__ void spinning(int* out) {
  __shared__ int turn;
  __shared__ volatile int all_done;
  if (threadIdx.x == 0) turn = 95, all_done = 0;
  __syncthreads();
  while (atomicAdd(&turn, 0) != threadIdx.x) __nanosleep(20);
  atomicSub(&turn, 1);
  if (threadIdx.x == 0) all_done = 1;
  while (all_done == 0) {
  }
  Report(out, atomicAdd(&turn, 0) == -1);
}

// The first warp makes what the last one uses, and the middle one takes no part.
__global__ void named_barriers(int* out) {
  __shared__ int staged[32];
  const int lane = threadIdx.x % 32;
  bool is_right = true;
  if (threadIdx.x >= 64) {
    staged[lane] = 7 * lane;
    asm volatile("bar.arrive 3, 64;" ::: "memory");
  } else if (threadIdx.x < 32) {
    asm volatile("bar.sync 3, 64;" ::: "memory");
    is_right = staged[31 - lane] == 7 * (31 - lane);
  }
  Report(out, is_right);
}

__global__ void with_cub(int* out) {
  using Sort = cub::BlockRadixSort<float, 96, 2>;
  using Scan = cub::BlockScan<long long, 96>;
  using Reduce = cub::WarpReduce<double>;
  __shared__ Sort::TempStorage for_sort;
  __shared__ Scan::TempStorage for_scan;
  __shared__ Reduce::TempStorage for_reduce[3];
  const int t = threadIdx.x;
  float keys[] = {t * 7 % 192 - 50.0F, (t + 96) * 7 % 192 - 50.0F};
  Sort(for_sort).Sort(keys);
  long long before = 0;
  Scan(for_scan).ExclusiveSum(1LL * t << 32, before);
  const double total = Reduce(for_reduce[t / 32]).Sum(0.5 * t);
  Report(out, keys[0] == 2 * t - 50 && keys[1] == 2 * t - 49 && before >> 32 == t * (t - 1) / 2 &&
                  (t % 32 != 0 || total == 16 * t + 248));
}

__global__ void copies_and_barriers(int* out) {
  namespace cg = cooperative_groups;
  __shared__ int staged[96];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  const cg::thread_block block = cg::this_thread_block();
  int* const own = out + blockIdx.x * 96;
  const int t = threadIdx.x;
  if (t == 0) init(&barrier, 96);
  own[t] = t + 1;
  block.sync();
  cg::memcpy_async(block, staged, own, sizeof staged);
  cg::wait(block);
  bool is_right = true;
  for (int pass = 0; pass < 3; ++pass) {
    const int next = staged[(t + 1) % 96];
    barrier.arrive_and_wait();
    staged[t] = next;
    barrier.arrive_and_wait();
    is_right &= next == (t + pass + 1) % 96 + 1;
  }
  Report(out, is_right);
}
