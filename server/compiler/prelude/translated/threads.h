// A thread's place in its launch, the loop that runs a kernel's threads, and the instructions by
// which they wait for each other.
#pragma once

#include "server/compiler/prelude/translated/bits.h"
#include "server/protocol/cpu_abi.h"

namespace weft::cpu {

// Every translated function takes this. Its address mustn't reach the worker, or the optimiser
// would take any store for one that may change it.
struct Thread {
  Index3 tid, ntid, ctaid, nctaid;
  const Services* services;
  U64 shared;  // The generic address of the block's shared memory.
  U32 dynamic_shared_bytes;
  U64 grid_workspace;
  U64 stack_top;
  U32 polls = 0;
  bool has_waited = false;
  bool has_exited = false;  // In a function that the kernel called.

  WEFT_INLINE U32 number() const { return (tid.z * ntid.y + tid.y) * ntid.x + tid.x; }
  WEFT_INLINE U32 lane() const { return number() % kWarpLanes; }
  // The worker's services, for a call in which the block's other threads may run.
  WEFT_INLINE const Services& Waiting() {
    has_waited = true;
    return *services;
  }
};

using Kernel = void (*)(Thread& thread, const char* arguments);
// It gets the address of each result, and then of each argument.
using Function = void (*)(Thread& thread, char* const* parameters);

WEFT_INLINE Thread FirstThreadOf(const Work& work) {
  return {{},
          work.block,
          {},
          work.grid,
          work.services,
          U64(work.shared),
          work.dynamic_shared_bytes,
          U64(work.grid_workspace),
          U64(__builtin_frame_address(0))};
}

// Runs a block's threads one after another until one has waited, which has then started the rest.
template <Kernel kKernel, unsigned kArgumentBytes>
void RunBlocks(const Work& work) {
  const Thread start = FirstThreadOf(work);
  const Index3 grid = work.grid, size = work.block;
  const Index3* const only = work.only_thread;
  const Index3 first = only != nullptr ? *only : Index3{};
  // A copy, which the kernel's stores can't be taken to change.
  alignas(16) char arguments[kArgumentBytes + 1];
  if (kArgumentBytes != 0) __builtin_memcpy(arguments, work.arguments, kArgumentBytes);
  for (U64 block = work.first_block; block < work.end_block; ++block) {
    *work.running_block = block;
    const U64 line = block / grid.x;
    const Index3 place = {U32(block % grid.x), U32(line % grid.y), U32(line / grid.y)};
    for (U32 z = first.z; z < size.z; ++z) {
      for (U32 y = first.y; y < size.y; ++y) {
        for (U32 x = first.x; x < size.x; ++x) {
          Thread thread = start;
          thread.tid = {x, y, z};
          thread.ctaid = place;
          kKernel(thread, arguments);
          if (thread.has_waited || only != nullptr) goto waited;
        }
      }
    }
    continue;
  waited:
    if (only != nullptr) return;
    work.services->finish_block();
  }
}

// Runs a kernel of prelude/cpu/loops.h, in which one thread goes through all the blocks.
// It takes those, the address of its arguments, and then a copy of them unless their length varies.
template <Kernel kKernel, unsigned kArgumentBytes>
void RunLoop(const Work& work) {
  Thread thread = FirstThreadOf(work);
  thread.nctaid = {1, 1, 1};
  U64 arguments[kArgumentBytes / 8] = {work.first_block, work.end_block,
                                       U64{work.grid.x} * work.grid.y, U64(work.arguments)};
  if (kArgumentBytes > 32) __builtin_memcpy(arguments + 4, work.arguments, kArgumentBytes - 32);
  kKernel(thread, reinterpret_cast<const char*>(arguments));
  if (thread.has_waited) work.services->finish_block();
}

[[noreturn]] WEFT_INLINE void Fail(const Thread& thread, const char* problem,
                                   const char* file = nullptr, U32 line = 0) {
  thread.services->fail(problem, file, line);
  __builtin_unreachable();
}

// `uses_grid` says that the kernel looks for the grid's barrier. It traps if there is none.
[[noreturn]] WEFT_INLINE void Trap(const Thread& thread, bool uses_grid) {
  Fail(thread, uses_grid && thread.grid_workspace == 0
                   ? "the kernel synchronises its grid; give its task `cooperative: true`"
                   : "the kernel trapped");
}

WEFT_INLINE VoteCount Barrier(Thread& thread, Arrival arrival) {
  return thread.Waiting().sync_block(thread.number(), arrival);
}

// Lets the warp's other lanes catch up, as a GPU's would have. Returns those that are here.
WEFT_INLINE U32 Converge(Thread& thread, U32 site) {
  return thread.Waiting().converge(thread.number(), site);
}

// Comes before anything that a thread may repeat while it waits for another thread.
WEFT_INLINE void Poll(Thread& thread) {
  if (++thread.polls % 256 == 0) Converge(thread, 0);
}

WEFT_INLINE U64 InWarp(Thread& thread, U32 mask, WarpOperation operation, U64 value = 0,
                       U32 operand = 0) {
  return thread.Waiting().sync_warp(thread.number(), mask, operation, value, operand);
}

template <typename Visit>
WEFT_INLINE void ForEachLane(U32 members, Visit visit) {
  for (; members != 0; members &= members - 1) visit(U32(__builtin_ctz(members)));
}

// A result, and the predicate that an instruction can set beside it.
struct WithPredicate {
  U32 value;
  bool predicate;
};

inline void Exchange(Lane* lanes, U32 members) {
  ForEachLane(members, [&](U32 own) {
    const U32 source = lanes[own].operand;
    lanes[own].result = lanes[members >> source & 1 ? source : own].value;
  });
}

enum class Shuffle { kUp, kDown, kBfly, kIdx };

// `limits` has the last lane of a segment, and above that the bits that number the segment.
WEFT_INLINE WithPredicate Shfl(Thread& thread, Shuffle mode, U32 value, U32 by, U32 limits,
                               U32 mask) {
  const S32 lane = thread.lane(), step = by % 32, segment = limits >> 8 & 31;
  const S32 bound = (lane & segment) | (limits & 31 & ~segment);
  const S32 source = mode == Shuffle::kUp     ? lane - step
                     : mode == Shuffle::kDown ? lane + step
                     : mode == Shuffle::kBfly ? lane ^ step
                                              : (lane & segment) | (step & ~segment);
  const bool is_inside = mode == Shuffle::kUp ? source >= bound : source <= bound;
  return {U32(InWarp(thread, mask, Exchange, value, is_inside ? source : lane)), is_inside};
}

// Gives each lane the members that have its value, and above those all the members.
inline void FindPeers(Lane* lanes, U32 members) {
  for (U32 rest = members; rest != 0;) {
    const U64 value = lanes[__builtin_ctz(rest)].value;
    U32 peers = 0;
    ForEachLane(rest, [&](U32 other) { peers |= U32{lanes[other].value == value} << other; });
    ForEachLane(peers, [&](U32 peer) { lanes[peer].result = U64{members} << 32 | peers; });
    rest &= ~peers;
  }
}

struct Peers {
  U32 same;
  U32 members;
};

WEFT_INLINE Peers Match(Thread& thread, U64 value, U32 mask) {
  const U64 both = InWarp(thread, mask, FindPeers, value);
  return {U32(both), U32(both >> 32)};
}

WEFT_INLINE U32 MatchAny(Thread& thread, U64 value, U32 mask) {
  return Match(thread, value, mask).same;
}
WEFT_INLINE WithPredicate MatchAll(Thread& thread, U64 value, U32 mask) {
  const auto [same, members] = Match(thread, value, mask);
  return {same == members ? members : 0, same == members};
}
WEFT_INLINE U32 VoteBallot(Thread& thread, bool vote, U32 mask) {
  const auto [same, members] = Match(thread, vote, mask);
  return vote ? same : members & ~same;
}
WEFT_INLINE bool VoteAny(Thread& thread, bool vote, U32 mask) {
  return VoteBallot(thread, vote, mask) != 0;
}
WEFT_INLINE bool VoteAll(Thread& thread, bool vote, U32 mask) {
  return !VoteAny(thread, !vote, mask);
}
WEFT_INLINE bool VoteUni(Thread& thread, bool vote, U32 mask) {
  return MatchAll(thread, vote, mask).predicate;
}

template <typename T, T (*kCombine)(T, T)>
void Reduce(Lane* lanes, U32 members) {
  T total = lanes[__builtin_ctz(members)].value;
  ForEachLane(members & (members - 1),
              [&](U32 lane) { total = kCombine(total, lanes[lane].value); });
  ForEachLane(members, [&](U32 lane) { lanes[lane].result = total; });
}

}  // namespace weft::cpu
