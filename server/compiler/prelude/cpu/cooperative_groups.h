// Stands in for <cooperative_groups.h>, with its reduce.h and scan.h.
#pragma once

#include "server/compiler/prelude/cpu/warp.h"

namespace cooperative_groups {

// Some lanes of a warp or, with no mask, the whole block.
class thread_group {
 public:
  explicit thread_group(unsigned mask) : mask_(mask) {}

  void sync() const { mask_ == 0 ? __syncthreads() : __syncwarp(mask_); }
  unsigned num_threads() const {
    return mask_ == 0 ? blockDim.x * blockDim.y * blockDim.z : __builtin_popcount(mask_);
  }
  unsigned size() const { return num_threads(); }
  unsigned thread_rank() const {
    if (mask_ == 0) return weft::cpu::ThreadNumber();
    return __builtin_popcount(mask_ & ((1U << weft::cpu::LaneNumber()) - 1));
  }

  // Those of the caller's tile, if the group is cut into tiles of `size` ranks.
  unsigned LanesOfTile(unsigned size) const {
    if (mask_ == 0) return ~0U >> (32 - size) << (weft::cpu::LaneNumber() & -size);
    const unsigned tile = thread_rank() / size;
    unsigned lanes = 0, rank = 0;
    weft::cpu::ForEachLane(mask_,
                           [&](int lane) { lanes |= unsigned{rank++ / size == tile} << lane; });
    return lanes;
  }

 protected:
  unsigned mask_;
};

class thread_block : public thread_group {
 public:
  thread_block() : thread_group(0) {}

  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};

class coalesced_group : public thread_group {
 public:
  explicit coalesced_group(unsigned mask, unsigned rank = 0, unsigned groups = 1)
      : thread_group(mask), rank_(rank), groups_(groups) {}

  unsigned meta_group_rank() const { return rank_; }
  unsigned meta_group_size() const { return groups_; }

  template <typename T>
  T shfl(T value, unsigned rank) const {
    unsigned lanes = mask_;
    for (rank %= size(); rank != 0; --rank) lanes &= lanes - 1;
    weft::Word words[(sizeof(T) + 7) / 8] = {};
    memcpy(words, &value, sizeof(T));
    for (weft::Word& word : words) word = __shfl_sync(mask_, word, __builtin_ctz(lanes));
    return weft::Load<T>(words);
  }
  template <typename T>
  T shfl_up(T value, unsigned distance) const {
    return shfl(value, thread_rank() - (thread_rank() >= distance ? distance : 0));
  }
  template <typename T>
  T shfl_down(T value, unsigned distance) const {
    return shfl(value, thread_rank() + (thread_rank() + distance < size() ? distance : 0));
  }
  template <typename T>
  T shfl_xor(T value, unsigned flip) const {
    return shfl(value, thread_rank() ^ flip);
  }
  int any(int vote) const { return __any_sync(mask_, vote); }
  int all(int vote) const { return __all_sync(mask_, vote); }
  unsigned ballot(int vote) const { return ByRank(__ballot_sync(mask_, vote)); }
  template <typename T>
  unsigned match_any(T value) const {
    return ByRank(__match_any_sync(mask_, value));
  }

 private:
  unsigned ByRank(unsigned lanes) const {
    unsigned ranks = 0, rank = 0;
    weft::cpu::ForEachLane(mask_, [&](int lane) { ranks |= (lanes >> lane & 1) << rank++; });
    return ranks;
  }

  unsigned rank_;
  unsigned groups_;
};

template <unsigned kSize, typename Parent = void>
class thread_block_tile : public coalesced_group {
 public:
  static_assert(kSize <= 32, "the CPU can't run tiles of more than 32 threads");

  thread_block_tile(const coalesced_group& lanes) : coalesced_group(lanes) {}
  static constexpr unsigned num_threads() { return kSize; }
  static constexpr unsigned size() { return kSize; }
};

class grid_group {
 public:
  static bool is_valid() { return weft::cpu::is_cooperative; }
  static void sync() {
    const weft::cpu::Waiting waiting;
    weft::cpu::services->sync_grid(weft::cpu::ThreadNumber());
  }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static weft::Word num_blocks() { return weft::Word{gridDim.x} * gridDim.y * gridDim.z; }
  static weft::Word block_rank() {
    return (weft::Word{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static weft::Word num_threads() { return num_blocks() * thread_block().size(); }
  static weft::Word size() { return num_threads(); }
  static weft::Word thread_rank() {
    return block_rank() * thread_block().size() + thread_block().thread_rank();
  }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
inline coalesced_group coalesced_threads(unsigned site = __builtin_LINE()) {
  return coalesced_group(__activemask(site));
}

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  const unsigned mask = parent.LanesOfTile(size);
  return coalesced_group(mask, parent.thread_rank() / size, (parent.size() + size - 1) / size);
}
template <unsigned kSize, typename Parent>
thread_block_tile<kSize, Parent> tiled_partition(const Parent& parent) {
  return tiled_partition(parent, kSize);
}

template <typename Group>
void sync(const Group& group) {
  group.sync();
}

#define WEFT_GROUP_OPERATOR(name, result)           \
  template <typename T>                             \
  struct name {                                     \
    T operator()(T a, T b) const { return result; } \
  };
WEFT_GROUP_OPERATOR(plus, a + b)
WEFT_GROUP_OPERATOR(less, b < a ? b : a)
WEFT_GROUP_OPERATOR(greater, a < b ? b : a)
WEFT_GROUP_OPERATOR(bit_and, a& b)
WEFT_GROUP_OPERATOR(bit_or, a | b)
WEFT_GROUP_OPERATOR(bit_xor, a ^ b)
#undef WEFT_GROUP_OPERATOR

template <typename T, typename Op = plus<T>>
T inclusive_scan(const coalesced_group& group, T value, Op op = {}) {
  for (unsigned distance = 1; distance < group.size(); distance *= 2) {
    const T earlier = group.shfl_up(value, distance);
    if (group.thread_rank() >= distance) value = op(earlier, value);
  }
  return value;
}

template <typename T, typename Op = plus<T>>
T exclusive_scan(const coalesced_group& group, T value, Op op = {}) {
  const T earlier = group.shfl_up(inclusive_scan(group, value, op), 1);
  return group.thread_rank() == 0 ? T{} : earlier;
}

template <typename T, typename Op>
T reduce(const coalesced_group& group, T value, Op op) {
  return group.shfl(inclusive_scan(group, value, op), group.size() - 1);
}

}  // namespace cooperative_groups
