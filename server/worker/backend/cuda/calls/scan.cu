// An inclusive scan, a tile at a time.

#include "kernel.cuh"

namespace weft::cuda {

template <typename T>
__device__ T Combine(ScanOperator op, T a, T b) {
  if (op == ScanOperator::kMin) return b < a || a != a ? b : a;
  if (op == ScanOperator::kMax) return b > a || a != a ? b : a;
  if constexpr (kIsReal<T>) {
    return op == ScanOperator::kSum ? a + b : a * b;
  } else {
    const unsigned long wrapping = a;
    return T(op == ScanOperator::kSum ? wrapping + b : wrapping * b);
  }
}

// The order of the operations depends only on the count, so floats repeat bit for bit. What lies
// past the count reaches only the last tile's total, which nothing uses.
template <typename T>
__device__ void Scan(const ScanArguments& a) {
  __shared__ T tile[kScanTile];
  __shared__ T sums[kCallThreads];
  const int thread = threadIdx.x;
  const long start = long{blockIdx.x} * kScanTile;
  for (int i = thread; i < kScanTile; i += kCallThreads) {
    tile[i] = start + i < a.count ? static_cast<const T*>(a.x)[start + i] : T(0);
  }
  __syncthreads();

  T* own = tile + thread * kScanItemsPerThread;
  T sum = own[0];
  for (int i = 1; i < kScanItemsPerThread; ++i) own[i] = sum = Combine(a.op, sum, own[i]);
  sums[thread] = sum;
  __syncthreads();
  for (int distance = 1; distance < kCallThreads; distance *= 2) {
    if (thread >= distance) sum = Combine(a.op, sums[thread - distance], sum);
    __syncthreads();
    sums[thread] = sum;
    __syncthreads();
  }
  if (a.totals != nullptr) {
    if (thread == kCallThreads - 1) static_cast<T*>(a.totals)[blockIdx.x] = sum;
    return;
  }

  if (thread > 0) {
    const T before = sums[thread - 1];
    for (int i = 0; i < kScanItemsPerThread; ++i) own[i] = Combine(a.op, before, own[i]);
  }
  __syncthreads();
  const T carry = blockIdx.x > 0 ? static_cast<const T*>(a.carries)[blockIdx.x - 1] : T(0);
  for (int i = thread; i < kScanTile && start + i < a.count; i += kCallThreads) {
    static_cast<T*>(a.y)[start + i] = blockIdx.x > 0 ? Combine(a.op, carry, tile[i]) : tile[i];
  }
}

WEFT_NUMBER_KERNELS(scan, ScanArguments, Scan)

}  // namespace weft::cuda
