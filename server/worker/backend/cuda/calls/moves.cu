// Copies with any strides.

#include "kernel.cuh"

namespace weft::cuda {

// Adds the offsets of a position in the first `loops` loops. `Index` is wide enough for it.
template <typename Index>
__device__ __forceinline__ void Locate(const MoveArguments& a, int loops, Index position,
                                       const char*& from, char*& to) {
  for (int d = loops - 1; d >= 0; --d) {
    const Index rest = d == 0 ? 0 : position / Index(a.counts[d]);
    const long index = position - rest * Index(a.counts[d]);
    from += index * a.from_strides[d];
    to += index * a.to_strides[d];
    position = rest;
  }
}

template <typename T>
__device__ void Move(const MoveArguments& a) {
  for (long i = long{blockIdx.x} * kCallThreads + threadIdx.x; i < a.count;
       i += long{gridDim.x} * kCallThreads) {
    const char* from = a.from;
    char* to = a.to;
    a.count >> 32 == 0 ? Locate(a, a.loops, unsigned(i), from, to)
                       : Locate(a, a.loops, i, from, to);
    *reinterpret_cast<T*>(to) = *reinterpret_cast<const T*>(from);
  }
}

// A block has one tile.
template <typename T>
__device__ void MoveTiles(const MoveArguments& a) {
  constexpr int kSide = sizeof(T) > 4 ? kMoveTile / 2 : kMoveTile;
  constexpr int kRows = kCallThreads / kSide;  // At once.
  __shared__ T tile[kSide][kSide + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
  const int u = a.loops - 2;
  const int v = a.loops - 1;
  const unsigned tiles_u = (a.counts[u] + kSide - 1) / kSide;
  const unsigned tiles_v = (a.counts[v] + kSide - 1) / kSide;
  const long first_v = long{blockIdx.x % tiles_v} * kSide;
  const long first_u = long{blockIdx.x / tiles_v % tiles_u} * kSide;
  const int extent_u = min(a.counts[u] - first_u, long{kSide});
  const int extent_v = min(a.counts[v] - first_v, long{kSide});
  const int x = threadIdx.x % kSide;
  const int y = threadIdx.x / kSide;
  const char* from = a.from + (first_u + x) * sizeof(T) + (first_v + y) * a.from_strides[v];
  char* to = a.to + (first_v + x) * sizeof(T) + (first_u + y) * a.to_strides[u];
  Locate(a, u, blockIdx.x / tiles_v / tiles_u, from, to);
  T values[kSide / kRows];
#pragma unroll
  for (int i = 0; i < kSide; i += kRows) {
    if (x < extent_u && y + i < extent_v)
      values[i / kRows] = *reinterpret_cast<const T*>(from + i * a.from_strides[v]);
  }
#pragma unroll
  for (int i = 0; i < kSide; i += kRows) tile[y + i][x] = values[i / kRows];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSide; i += kRows) {
    if (x < extent_v && y + i < extent_u)
      *reinterpret_cast<T*>(to + i * a.to_strides[u]) = tile[x][y + i];
  }
}

WEFT_UNIT_KERNELS(move, MoveArguments, Move)
WEFT_UNIT_KERNELS(move_tiles, MoveArguments, MoveTiles)

}  // namespace weft::cuda
