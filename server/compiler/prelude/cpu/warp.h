// Shuffles, votes, matches and reductions among a warp's lanes.
#pragma once

#include "server/compiler/prelude/cpu/launch.h"

namespace weft::cpu {

inline unsigned LaneNumber() { return ThreadNumber() % kWarpLanes; }

template <typename T>
Word MeetLanes(unsigned mask, WarpOperation operation, T value, unsigned operand = 0) {
  static_assert(sizeof(T) <= sizeof(Word), "a warp operation takes at most 8 bytes");
  Word bits = 0;
  memcpy(&bits, &value, sizeof(T));
  const Waiting waiting;
  return services->sync_warp(ThreadNumber(), mask, operation, bits, operand);
}

template <typename Visit>
void ForEachLane(unsigned members, Visit visit) {
  for (; members != 0; members &= members - 1) visit(__builtin_ctz(members));
}

inline void ShuffleLanes(Lane* lanes, unsigned members) {
  ForEachLane(members, [&](int lane) {
    const unsigned source = lanes[lane].operand;
    lanes[lane].result = members >> source & 1 ? lanes[source].value : 0;
  });
}

// The result has the members in its upper half, and those that voted in favour in the lower.
inline void CountVotes(Lane* lanes, unsigned members) {
  Word votes = Word{members} << 32;
  ForEachLane(members, [&](int lane) { votes |= lanes[lane].value << lane; });
  ForEachLane(members, [&](int lane) { lanes[lane].result = votes; });
}

// The same, with the lanes that have this one's value in the lower half.
inline void MatchLanes(Lane* lanes, unsigned members) {
  ForEachLane(members, [&](int lane) {
    lanes[lane].result = Word{members} << 32;
    ForEachLane(members, [&](int other) {
      lanes[lane].result |= Word{lanes[other].value == lanes[lane].value} << other;
    });
  });
}

template <typename T, T (*kCombine)(T, T)>
void ReduceLanes(Lane* lanes, unsigned members) {
  T total = T(lanes[__builtin_ctz(members)].value);
  ForEachLane(members & (members - 1),
              [&](int lane) { total = kCombine(total, lanes[lane].value); });
  ForEachLane(members, [&](int lane) { lanes[lane].result = total; });
}

// Narrow integers are promoted, as CUDA's overloads do it.
template <typename T>
auto Shuffle(unsigned mask, T value, unsigned source) {
  if constexpr (kArithmetic<T> && sizeof(T) < sizeof(int)) {
    return int(MeetLanes(mask, ShuffleLanes, int(value), source));
  } else {
    const Word bits = MeetLanes(mask, ShuffleLanes, value, source);
    return Load<T>(&bits);
  }
}

inline bool IsUnanimous(Word result) { return unsigned(result) == result >> 32; }

}  // namespace weft::cpu

inline void __syncwarp(unsigned mask = ~0U) { weft::cpu::MeetLanes(mask, nullptr, 0); }

inline unsigned __activemask(unsigned site = __builtin_LINE()) {
  const weft::cpu::Waiting waiting;
  return weft::cpu::services->converge(weft::cpu::ThreadNumber(), site);
}

template <typename T>
auto __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  const unsigned lane = weft::cpu::LaneNumber();
  return weft::cpu::Shuffle(mask, value, (lane & -width) | (source & (width - 1)));
}

template <typename T>
auto __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {
  const unsigned lane = weft::cpu::LaneNumber();
  distance %= warpSize;
  return weft::cpu::Shuffle(mask, value, lane % width < distance ? lane : lane - distance);
}

template <typename T>
auto __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {
  const unsigned lane = weft::cpu::LaneNumber();
  distance %= warpSize;
  return weft::cpu::Shuffle(mask, value, lane % width + distance >= width ? lane : lane + distance);
}

template <typename T>
auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  const unsigned lane = weft::cpu::LaneNumber();
  const unsigned source = lane ^ (flip & (warpSize - 1));
  return weft::cpu::Shuffle(mask, value, source > (lane | (width - 1)) ? lane : source);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return weft::cpu::MeetLanes(mask, weft::cpu::CountVotes, vote != 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline int __uni_sync(unsigned mask, int vote) {
  return weft::cpu::IsUnanimous(weft::cpu::MeetLanes(mask, weft::cpu::MatchLanes, vote != 0));
}

template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
  return weft::cpu::MeetLanes(mask, weft::cpu::MatchLanes, value);
}

template <typename T>
unsigned __match_all_sync(unsigned mask, T value, int* all_match) {
  *all_match = weft::cpu::IsUnanimous(weft::cpu::MeetLanes(mask, weft::cpu::MatchLanes, value));
  return *all_match ? mask : 0;
}

#define WEFT_REDUCE(name, T, result)                                                         \
  inline T weft_##name##_pair(T a, T b) { return result; }                                   \
  inline T __reduce_##name##_sync(unsigned mask, T value) {                                  \
    return weft::cpu::MeetLanes(mask, weft::cpu::ReduceLanes<T, weft_##name##_pair>, value); \
  }
WEFT_REDUCE(add, unsigned, a + b)
WEFT_REDUCE(add, int, unsigned(a) + b)
WEFT_REDUCE(min, unsigned, b < a ? b : a)
WEFT_REDUCE(min, int, b < a ? b : a)
WEFT_REDUCE(max, unsigned, a < b ? b : a)
WEFT_REDUCE(max, int, a < b ? b : a)
WEFT_REDUCE(and, unsigned, a& b)
WEFT_REDUCE(or, unsigned, a | b)
WEFT_REDUCE(xor, unsigned, a ^ b)
#undef WEFT_REDUCE
