// The interface between RunGrid and a kernel compiled for the CPU. Every kernel includes this file,
// so it includes nothing.
#pragma once

namespace weft::cpu {

inline constexpr unsigned kWarpLanes = 32;

struct Index3 {
  unsigned x, y, z;
};

// One thread's part in an operation of its warp.
struct Lane {
  unsigned long long value;
  unsigned long long result;
  unsigned operand;
};

// Sets the result of each lane in `members`.
using WarpOperation = void (*)(Lane* lanes, unsigned members);

struct VoteCount {
  unsigned arrived;
  unsigned in_favour;
};

// A thread's use of an element of a volatile array.
struct Touch {
  const volatile void* address;
  unsigned thread;
  unsigned era;        // Changes with the block, and at each fence or lock, which orders threads.
  unsigned statement;  // These two count through the source, from 1.
  unsigned position;
  bool reads;
  bool writes;
};

// What a kernel calls in the worker. Each function acts on the block that the calling OS thread
// runs. Those that take a thread's number may run the block's other threads before they return.
struct Services {
  VoteCount (*sync_block)(unsigned thread, bool vote);
  void (*sync_grid)(unsigned thread);
  unsigned long long (*sync_warp)(unsigned thread, unsigned mask, WarpOperation operation,
                                  unsigned long long value, unsigned operand);
  // The lanes of the thread's warp that come to the same `site`.
  unsigned (*converge)(unsigned thread, unsigned site);
  // Runs the rest of the block, once the first thread to call one of the above has returned.
  void (*finish_block)();
  void* (*dynamic_shared)();  // The same for every block that an OS thread runs.
  void (*fail)(const char* problem, const char* file, unsigned line);  // Doesn't return.
  bool (*breaks_lockstep)(const Touch& touch);
};

// Consecutive blocks of one launch, x running fastest.
struct Work {
  const Services* services;
  const char* arguments;
  Index3 grid;
  Index3 block;
  unsigned long long first_block;
  unsigned long long end_block;
  bool cooperative;
  // If set, just this thread of the block in progress is to run.
  const Index3* only_thread;
};

struct Entry {
  void (*run)(const Work& work);
  // 0 for a __global__ function. Otherwise the kernel is a loop whose blocks have no threads, and
  // each block may be cut into this many pieces.
  unsigned loop_pieces;
  // What RunGrid last measured; 0 before that.
  unsigned block_nanoseconds;
};

}  // namespace weft::cpu
