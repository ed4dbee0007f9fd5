// The two halves of a pass of a stable radix sort.

#include "kernel.cuh"

namespace weft::cuda {

// A byte of an unsigned number that sorts as the key should: NaNs last, and the two zeros alike.
template <typename T>
__device__ unsigned Digit(T key, int pass) {
  constexpr unsigned long kSign = 1ul << (8 * sizeof(T) - 1);
  unsigned long rank = 0;
  memcpy(&rank, &key, sizeof key);
  if constexpr (kIsReal<T>) {
    rank = key != key ? ~0ul : key < 0 ? ~rank : rank | kSign;
  } else if constexpr (T(-1) < T(1)) {
    rank ^= kSign;
  }
  return (rank >> (8 * pass)) % kSortDigits;
}

// The keys of one warp.
struct Chunk {
  __device__ explicit Chunk(const SortArguments& a)
      : index(long{blockIdx.x} * kSortWarps + warp),
        begin(index * a.chunk_size),
        end(min(begin + a.chunk_size, a.count)) {}

  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const long index;
  const long begin;
  const long end;
};

template <typename T>
__device__ void CountDigits(const SortArguments& a) {
  __shared__ unsigned all_counts[kSortWarps][kSortDigits];
  const Chunk chunk(a);
  if (chunk.index >= a.chunks) return;
  unsigned* counts = all_counts[chunk.warp];
  for (int digit = chunk.lane; digit < kSortDigits; digit += 32) counts[digit] = 0;
  __syncwarp();
  for (long i = chunk.begin + chunk.lane; i < chunk.end; i += 32) {
    atomicAdd(&counts[Digit(static_cast<const T*>(a.keys)[i], a.pass)], 1u);
  }
  __syncwarp();
  for (int digit = chunk.lane; digit < kSortDigits; digit += 32) {
    a.counts[digit * a.chunks + chunk.index] = counts[digit];
  }
}

template <typename Value>
__device__ void MoveValueAs(const SortArguments& a, long from, long to) {
  if (a.value_bytes != sizeof(Value)) return;
  static_cast<Value*>(a.sorted_values)[to] = static_cast<const Value*>(a.values)[from];
}

__device__ void MoveValue(const SortArguments& a, long from, long to) {
  MoveValueAs<char>(a, from, to);
  MoveValueAs<short>(a, from, to);
  MoveValueAs<int>(a, from, to);
  MoveValueAs<long>(a, from, to);
  MoveValueAs<int4>(a, from, to);
}

template <typename T>
__device__ void MoveByDigit(const SortArguments& a) {
  __shared__ unsigned long all_next[kSortWarps][kSortDigits];
  const Chunk chunk(a);
  if (chunk.index >= a.chunks) return;
  unsigned long* next = all_next[chunk.warp];
  for (int digit = chunk.lane; digit < kSortDigits; digit += 32) {
    const long at = digit * a.chunks + chunk.index;
    next[digit] = at == 0 ? 0 : a.counts[at - 1];
  }
  __syncwarp();
  for (long first = chunk.begin; first < chunk.end; first += 32) {
    const long from = first + chunk.lane;
    const bool present = from < chunk.end;
    const T key = present ? static_cast<const T*>(a.keys)[from] : T(0);
    const unsigned digit = present ? Digit(key, a.pass) : kSortDigits;
    const unsigned alike = __match_any_sync(~0u, digit);
    const int earlier = __popc(alike & ((1u << chunk.lane) - 1));
    if (present) {
      const long to = next[digit] + earlier;
      static_cast<T*>(a.sorted_keys)[to] = key;
      MoveValue(a, from, to);
    }
    __syncwarp();
    if (present && earlier == 0) next[digit] += __popc(alike);
    __syncwarp();
  }
}

WEFT_NUMBER_KERNELS(count_digits, SortArguments, CountDigits)
WEFT_NUMBER_KERNELS(move_by_digit, SortArguments, MoveByDigit)

}  // namespace weft::cuda
