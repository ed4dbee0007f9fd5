// Kernels in which threads work together. Each is launched with grid [3] and block [96], and
// `shared: 384`, on 288 zeroed i32. A thread's comment or test gives its element's right value.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

constexpr unsigned kAll = 0xffffffff;

__device__ int Own() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void __launch_bounds__(96) reverse_static(int* out) {
  __shared__ int staged[96];
  staged[threadIdx.x] = Own();
  __syncthreads();
  out[Own()] = staged[95 - threadIdx.x];
}

template <typename T>
__global__ void reverse_dynamic(T* out) {
  extern __shared__ __align__(16) unsigned char bytes[];
  T* staged = reinterpret_cast<T*>(bytes);
  staged[threadIdx.x] = Own();
  __syncthreads();
  out[Own()] = staged[95 - threadIdx.x];
}

__global__ void barrier_votes(int* out) {
  const int t = threadIdx.x;
  out[Own()] = 1000 * __syncthreads_count(t % 3 == 0);
  out[Own()] += 100 * !!__syncthreads_and(t < 96);
  out[Own()] += 10 * !!__syncthreads_and(t != 5);
  out[Own()] += !!__syncthreads_or(t == 70);
}

__global__ void early_exits(int* out) {
  __shared__ int staged[96];
  if (threadIdx.x < 32 || threadIdx.x >= 64) return;
  staged[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[Own()] = staged[95 - threadIdx.x];
}

__global__ void shuffles(int* out) {
  const int lane = threadIdx.x % 32;
  out[Own()] = 1000000 * __shfl_sync(kAll, lane, 3, 8);
  out[Own()] += 10000 * __shfl_up_sync(kAll, lane, 2, 16);
  out[Own()] += 100 * int(__shfl_down_sync(kAll, double(lane), 5));
  out[Own()] += int(__shfl_xor_sync(kAll, 1LL * lane, 9));
}

__global__ void warp_votes(int* out) {
  const int lane = threadIdx.x % 32;
  const unsigned odd = __ballot_sync(kAll, lane % 2);
  int all_match;
  __match_all_sync(kAll, 7, &all_match);
  const bool right = __any_sync(kAll, lane == 9) & !__all_sync(kAll, lane != 9) & !!all_match &
                     (__match_any_sync(kAll, lane / 4) == 15U << lane / 4 * 4) &
                     (__reduce_max_sync(kAll, -lane) == 0);
  // The two halves of a warp meet apart.
  const int sum = lane % 2 ? __reduce_add_sync(odd, lane) : __reduce_add_sync(~odd, lane);
  __syncwarp();
  out[Own()] = right ? sum : -1;
}

// Element 0 counts the threads whose number is a multiple of 3, with one atomic a warp.
__global__ void aggregated_count(int* out) {
  if (Own() % 3 != 0) return;
  const unsigned active = __activemask();
  if (threadIdx.x % 32 == __ffs(active) - 1) atomicAdd(out, __popc(active));
}

__global__ void atomics(int* out) {
  unsigned* const words = reinterpret_cast<unsigned*>(out);
  atomicAdd(out + 0, 2);
  atomicSub(out + 1, 1);
  atomicMax(out + 2, Own());
  atomicMin(out + 3, -Own());
  atomicOr(out + 4, 1 << Own() % 8);
  atomicXor(out + 5, Own() + 1);
  atomicInc(words + 6, 99);
  atomicDec(words + 7, 99);
  atomicAdd(reinterpret_cast<float*>(out + 8), 0.5f);
  if (atomicCAS(out + 9, 0, 1) == 0) atomicAdd(out + 10, 1);
  if (atomicExch(out + 11, 5) == 0) atomicAdd(out + 12, 1);
  atomicAnd(out + 13, Own());
}

__global__ void tiles(int* out) {
  const cg::thread_block block = cg::this_thread_block();
  const auto tile = cg::tiled_partition<8>(block);
  const int rank = block.thread_rank();
  block.sync();
  out[Own()] = 10000 * cg::reduce(tile, rank, cg::plus<int>());
  out[Own()] += 100 * cg::exclusive_scan(tile, 2) + tile.meta_group_rank();
}

// Needs `cooperative: true`. Rotates the threads' numbers by a block, twice.
__global__ void grid_rotation(int* out) {
  const cg::grid_group grid = cg::this_grid();
  int value = Own();
  for (int pass = 0; pass < 2; ++pass) {
    out[Own()] = value;
    grid.sync();
    value = out[(Own() + 96) % 288];
    grid.sync();
  }
  out[Own()] = value;
}
