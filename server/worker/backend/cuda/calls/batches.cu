// Batches of small calls. cuBLAS has no batched syrk, and cuSOLVER's batched potrf may overwrite
// the other triangle.

#include "batch_arguments.h"
#include "kernel.cuh"

namespace weft::cuda {

constexpr int kWarps = kCallThreads / 32;

template <typename T>
__device__ T FactorOf(const SyrkBatchArguments& a, int index) {
  return a.factors_at[index] ? *static_cast<const T*>(a.factors_at[index]) : T(a.factors[index]);
}

// Loads the tile at first_row and first_term, indexed by term and then by row, padded with zeros.
template <typename T>
__device__ void LoadTile(const SyrkBatchArguments& a, const T* matrix, int first_row,
                         int first_term, T (&tile)[kSyrkTile][kSyrkTile + 1]) {
  const int fast = threadIdx.x % kSyrkTile;
  for (int slow = threadIdx.x / kSyrkTile; slow < kSyrkTile; slow += kCallThreads / kSyrkTile) {
    const int row = first_row + (a.transposed ? fast : slow);
    const int term = first_term + (a.transposed ? slow : fast);
    tile[term - first_term][row - first_row] =
        row < a.order && term < a.terms
            ? matrix[a.transposed ? term * a.order + row : row * a.terms + term]
            : T(0);
  }
}

template <typename T>
__device__ void SyrkBatch(const SyrkBatchArguments& a) {
  constexpr int kStep = kCallThreads / kSyrkTile;
  __shared__ T rows[kSyrkTile][kSyrkTile + 1];
  __shared__ T columns[kSyrkTile][kSyrkTile + 1];
  const int tiles = (a.order + kSyrkTile - 1) / kSyrkTile;
  const int call = blockIdx.x / (tiles * tiles);
  const int top = blockIdx.x / tiles % tiles * kSyrkTile;
  const int left = blockIdx.x % tiles * kSyrkTile;
  if (a.upper ? left < top : left > top) return;

  // As in BLAS, what a factor of 0 scales is not read.
  const T alpha = FactorOf<T>(a, 0);
  const T beta = FactorOf<T>(a, 1);
  const int i = threadIdx.x / kSyrkTile;
  const int j = threadIdx.x % kSyrkTile;
  T sums[kSyrkTile / kStep] = {};
  for (int first = 0; alpha != 0 && first < a.terms; first += kSyrkTile) {
    LoadTile(a, static_cast<const T*>(a.a[call]), top, first, rows);
    LoadTile(a, static_cast<const T*>(a.a[call]), left, first, columns);
    __syncthreads();
    for (int term = 0; term < kSyrkTile; ++term) {
#pragma unroll
      for (int own = 0; own < kSyrkTile / kStep; ++own) {
        sums[own] += rows[term][i + own * kStep] * columns[term][j];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int own = 0; own < kSyrkTile / kStep; ++own) {
    const int row = top + i + own * kStep;
    const int column = left + j;
    if (row >= a.order || column >= a.order || (a.upper ? column < row : column > row)) continue;
    T& result = static_cast<T*>(a.c[call])[row * a.order + column];
    result = alpha * sums[own] + (beta == 0 ? T(0) : beta * result);
  }
}

template <typename T>
__device__ void PotrfBatch(const PotrfBatchArguments& a) {
  __shared__ T triangle[kMaxPotrfBatchOrder * (kMaxPotrfBatchOrder + 1) / 2];
  __shared__ T finished[kMaxPotrfBatchOrder];  // The factor's latest column.
  T* const matrix = static_cast<T*>(a.a[blockIdx.x]);
  // Both accessors take the coordinates of an element of the lower triangle.
  const auto held = [&](int row, int column) -> T& {
    return triangle[row * (row + 1) / 2 + column];
  };
  const auto stored = [&](int row, int column) -> T& {
    return matrix[a.upper ? column * a.order + row : row * a.order + column];
  };
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  for (int row = warp; row < a.order; row += kWarps) {
    for (int column = lane; column <= row; column += 32) held(row, column) = stored(row, column);
  }
  int step = 0;
  for (; step < a.order; ++step) {
    __syncthreads();
    const T pivot = held(step, step);
    if (!(pivot > 0)) break;
    if (const int row = step + threadIdx.x; row < a.order) {
      const T root = sqrt(pivot);
      stored(row, step) = finished[row] = row == step ? root : held(row, step) / root;
    }
    __syncthreads();
    for (int row = step + 1 + warp; row < a.order; row += kWarps) {
      for (int column = step + 1 + lane; column <= row; column += 32) {
        held(row, column) -= finished[row] * finished[column];
      }
    }
  }
  if (threadIdx.x == 0) a.failures[blockIdx.x] = step < a.order ? step + 1 : 0;
}

__device__ void FirstFailure(const PotrfBatchArguments& a) {
  __shared__ int first;
  if (threadIdx.x == 0) first = a.count;
  __syncthreads();
  for (int call = threadIdx.x; call < a.count; call += kCallThreads) {
    if (a.failures[call] != 0) atomicMin(&first, call);
  }
  __syncthreads();
  if (threadIdx.x == 0) *a.failure = first < a.count ? a.failures[first] : 0;
}

WEFT_KERNEL(syrk_batch_f32, SyrkBatchArguments, SyrkBatch<float>)
WEFT_KERNEL(syrk_batch_f64, SyrkBatchArguments, SyrkBatch<double>)
WEFT_KERNEL(potrf_batch_f32, PotrfBatchArguments, PotrfBatch<float>)
WEFT_KERNEL(potrf_batch_f64, PotrfBatchArguments, PotrfBatch<double>)
WEFT_KERNEL(first_failure_i32, PotrfBatchArguments, FirstFailure)

}  // namespace weft::cuda
