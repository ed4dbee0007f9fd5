// Keeps some rows, in their order. One kernel counts each warp's, and the other moves them.

#include "kernel.cuh"

namespace weft::cuda {

struct Chunk {
  __device__ explicit Chunk(const SelectArguments& a)
      : warp(long{blockIdx.x} * kSelectWarps + threadIdx.x / 32),
        begin(min(warp * a.chunk_size, a.rows)),
        end(min(begin + a.chunk_size, a.rows)) {}

  const int lane = threadIdx.x % 32;
  const long warp;
  const long begin;
  const long end;
};

// Sets, for each round, the lanes whose row is kept.
template <typename Flag>
__device__ __forceinline__ void Vote(const SelectArguments& a, const Chunk& chunk, long first,
                                     unsigned* votes) {
  Flag flags[kSelectRounds];
#pragma unroll
  for (int round = 0; round < kSelectRounds; ++round) {
    const long row = first + 32 * round + chunk.lane;
    flags[round] = row < chunk.end ? static_cast<const Flag*>(a.keep)[row] : 0;
  }
#pragma unroll
  for (int round = 0; round < kSelectRounds; ++round)
    votes[round] = __ballot_sync(~0U, flags[round] != 0);
}

__device__ __forceinline__ void Vote(const SelectArguments& a, const Chunk& chunk, long first,
                                     unsigned* votes) {
  if (a.keep_bytes == 1) return Vote<char>(a, chunk, first, votes);
  if (a.keep_bytes == 2) return Vote<short>(a, chunk, first, votes);
  a.keep_bytes == 4 ? Vote<int>(a, chunk, first, votes) : Vote<long>(a, chunk, first, votes);
}

// Every thread calls it, and gets the block's sum.
__device__ inline long Sum(long value) {
  __shared__ long sums[kSelectWarps];
  for (int distance = 16; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0U, value, distance);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
  __syncthreads();
  value = 0;
  for (const long sum : sums) value += sum;
  return value;
}

__device__ inline void Count(const SelectArguments& a) {
  const Chunk chunk(a);
  long count = 0;
  long first = chunk.begin;
  // Flags of one byte are counted 16 at a time.
  const char* const bytes = static_cast<const char*>(a.keep);
  if (a.keep_bytes == 1 && reinterpret_cast<unsigned long>(bytes + first) % sizeof(uint4) == 0) {
    const long vectors = (chunk.end - first) / sizeof(uint4);
    unsigned bits = 0;
    for (long at = chunk.lane; at < vectors; at += 32) {
      const uint4 flags = reinterpret_cast<const uint4*>(bytes + first)[at];
      bits += __popc(__vsetne4(flags.x, 0) + __vsetne4(flags.y, 0) * 2 + __vsetne4(flags.z, 0) * 4 +
                     __vsetne4(flags.w, 0) * 8);
    }
    for (int distance = 16; distance > 0; distance /= 2)
      bits += __shfl_xor_sync(~0U, bits, distance);
    count = bits;
    first += vectors * sizeof(uint4);
  }
  for (; first < chunk.end; first += 32 * kSelectRounds) {
    unsigned votes[kSelectRounds];
    Vote(a, chunk, first, votes);
#pragma unroll
    for (const unsigned vote : votes) count += __popc(vote);
  }
  if (chunk.lane == 0) a.warp_counts[chunk.warp] = count;
  count = Sum(chunk.lane == 0 ? count : 0);
  if (threadIdx.x == 0) a.block_counts[blockIdx.x] = count;
}

template <typename T>
__device__ void Move(const SelectArguments& a) {
  const Chunk chunk(a);
  const T* x = reinterpret_cast<const T*>(a.x);
  T* y = reinterpret_cast<T*>(a.y);
  long next = 0;
  for (unsigned block = threadIdx.x; block < blockIdx.x; block += kCallThreads)
    next += a.block_counts[block];
  next = Sum(next);
  for (long warp = long{blockIdx.x} * kSelectWarps; warp < chunk.warp; ++warp)
    next += a.warp_counts[warp];

  for (long first = chunk.begin; first < chunk.end; first += 32 * kSelectRounds) {
    // These loads needn't wait for the flags.
    T values[kSelectRounds];
#pragma unroll
    for (int round = 0; round < kSelectRounds; ++round) {
      const long row = first + 32 * round + chunk.lane;
      if (a.row_units == 1 && row < chunk.end) values[round] = x[row];
    }
    unsigned votes[kSelectRounds];
    Vote(a, chunk, first, votes);
#pragma unroll
    for (int round = 0; round < kSelectRounds; ++round) {
      const unsigned vote = votes[round];
      const long place = next + __popc(vote & ((1U << chunk.lane) - 1));
      if (a.row_units == 1 && (vote >> chunk.lane & 1) != 0 && place < a.room)
        y[place] = values[round];
      // The lanes share the units of all the round's rows.
      for (long unit = chunk.lane; a.row_units > 1 && unit < long{__popc(vote)} * a.row_units;
           unit += 32) {
        const int kept = unit / a.row_units;
        const long row = first + 32 * round + __fns(vote, 0, kept + 1);
        if (next + kept < a.room)
          y[next * a.row_units + unit] = x[(row - kept) * a.row_units + unit];
      }
      next += __popc(vote);
    }
  }
  if (blockIdx.x + 1 < gridDim.x || threadIdx.x + 1 < kCallThreads) return;
  if (a.failure != nullptr) *a.failure = next > a.room;
  // The tasks after a failure must still find a count that fits.
  next = min(next, a.room);
  a.count_bytes == 4 ? *static_cast<int*>(a.count) = next : *static_cast<long*>(a.count) = next;
}

WEFT_KERNEL(count_kept_u8, SelectArguments, Count)
WEFT_UNIT_KERNELS(move_kept, SelectArguments, Move)

}  // namespace weft::cuda
