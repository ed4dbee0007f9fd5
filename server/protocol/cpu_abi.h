// The interface between RunGrid and a kernel compiled for the CPU. Every kernel includes this file,
// so it includes nothing.
#pragma once

namespace weft::cpu {

inline constexpr unsigned kWarpLanes = 32;
inline constexpr unsigned kBarriers = 16;

// A block's shared memory has three parts, in this order. CUDA's own headers use the first.
inline constexpr unsigned kReservedSharedBytes = 1024;
inline constexpr unsigned kDynamicSharedBytes = 256 * 1024;
inline constexpr unsigned kStaticSharedBytes = 1024 * 1024;
inline constexpr unsigned kSharedBytes =
    kReservedSharedBytes + kDynamicSharedBytes + kStaticSharedBytes;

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

// A thread's coming to one of its block's barriers.
struct Arrival {
  unsigned barrier;
  unsigned expected;  // How many threads take part; 0 for all that haven't ended.
  bool vote;
  bool waits;
};

struct VoteCount {
  unsigned arrived;
  unsigned in_favour;
};

// What a kernel calls in the worker. Each function acts on the block that the calling OS thread
// runs. Those that take a thread's number may run the block's other threads before they return.
struct Services {
  VoteCount (*sync_block)(unsigned thread, Arrival arrival);
  unsigned long long (*sync_warp)(unsigned thread, unsigned mask, WarpOperation operation,
                                  unsigned long long value, unsigned operand);
  // Waits until no thread of the block can run, and no lane of the warp is at a lower `site`.
  // Returns the lanes that are at the same one.
  unsigned (*converge)(unsigned thread, unsigned site);
  // Runs the rest of the block, once the first thread to call one of the above has returned.
  void (*finish_block)();
  void (*fail)(const char* problem, const char* file, unsigned line);  // Doesn't return.
  // CUDA's vprintf: each value is at the next multiple of its own size.
  int (*print)(const char* format, const char* values);
  unsigned long long (*nanoseconds)();
};

// Consecutive blocks of one launch, x running fastest.
struct Work {
  const Services* services;
  const char* arguments;
  Index3 grid;
  Index3 block;
  unsigned long long first_block;
  unsigned long long end_block;
  unsigned long long* running_block;  // The kernel stores each block's number here as it starts it.
  char* shared;                       // kSharedBytes of it.
  unsigned dynamic_shared_bytes;
  // Where cooperative groups keep the grid's barrier. Null unless the launch is cooperative.
  void* grid_workspace;
  // If set, just this thread of the block `first_block` is to run.
  const Index3* only_thread;
};

struct Entry {
  void (*run)(const Work& work);
  // 0 for a __global__ function. Otherwise the kernel is a loop whose blocks have no threads, and
  // each block may be cut into this many pieces.
  unsigned loop_pieces;
  unsigned max_threads;   // Of a block; 0 if the kernel sets no limit.
  Index3 required_block;  // Zeros if any will do.
  // What RunGrid last measured; 0 before that.
  unsigned block_nanoseconds;
};

}  // namespace weft::cpu
