// A thread's place in its launch, barriers, and the loop that runs a __global__ function.
#pragma once

#include "server/compiler/prelude/cpu/vectors.h"
#include "server/compiler/prelude/traits.h"
#include "server/protocol/cpu_abi.h"

// No address of these escapes, so the optimiser knows that a kernel's stores leave them alone.
static thread_local uint3 threadIdx, blockIdx;
static thread_local dim3 blockDim, gridDim;
inline constexpr int warpSize = weft::cpu::kWarpLanes;

namespace weft::cpu {

static thread_local const Services* services;
static thread_local bool is_cooperative;
static thread_local bool has_waited;  // Whether any thread of the block has.
static thread_local unsigned era;     // See Touch.

inline unsigned ThreadNumber() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

// Lives while other threads of the block may run.
class Waiting {
 public:
  Waiting() : index_(threadIdx) { has_waited = true; }
  ~Waiting() { threadIdx = index_; }

 private:
  uint3 index_;
};

inline VoteCount SyncBlock(bool vote) {
  const Waiting waiting;
  return services->sync_block(ThreadNumber(), vote);
}

[[noreturn]] inline void Fail(const char* problem, const char* file, unsigned line) {
  services->fail(problem, file, line);
  __builtin_unreachable();
}

template <typename T>
inline constexpr bool kIsVolatileNumber = false;
template <typename T>
inline constexpr bool kIsVolatileNumber<volatile T&> = kArithmetic<Unqualified<T>>;

// See server/compiler/source/volatile_elements.h.
template <typename T>
__forceinline__ constexpr T&& Watched(T&& element, bool reads, bool writes, unsigned statement,
                                      unsigned position, const char* file = __builtin_FILE(),
                                      unsigned line = __builtin_LINE()) {
  if constexpr (kIsVolatileNumber<T>) {
    if (services->breaks_lockstep(
            {&element, ThreadNumber(), era, statement, position, reads, writes})) {
      Fail(
          "the kernel counts on a warp's threads moving in lockstep, and the CPU runs them one by "
          "one; put __syncwarp() between one thread's use of shared memory and another's",
          file, line);
    }
  }
  return static_cast<T&&>(element);
}

// What an `extern __shared__` array is bound to.
template <typename Reference>
Reference DynamicShared() {
  return reinterpret_cast<Reference>(*static_cast<char*>(services->dynamic_shared()));
}

template <auto kKernel, typename... Parameters, unsigned... kPositions>
__forceinline__ void RunBlocks(const Work& work, Sequence<kPositions...>) {
  const Index3 grid = work.grid, size = work.block;
  const Index3* const only = work.only_thread;
  const Index3 first = only != nullptr ? *only : Index3{};
  // A copy, which the kernel's stores can't be taken to change.
  constexpr unsigned kWords = kFirstWord<sizeof...(Parameters), Parameters...>;
  Word words[kWords + 1];
  if constexpr (kWords != 0) memcpy(words, work.arguments, sizeof(Word) * kWords);
  for (Word block = work.first_block; block < work.end_block; ++block) {
    if (only == nullptr) {
      const Word line = block / grid.x;
      services = work.services;
      is_cooperative = work.cooperative;
      has_waited = false;
      ++era;
      gridDim = {grid.x, grid.y, grid.z};
      blockDim = {size.x, size.y, size.z};
      blockIdx = {unsigned(block % grid.x), unsigned(line % grid.y), unsigned(line / grid.y)};
    }
    for (unsigned z = first.z; z < size.z; ++z) {
      for (unsigned y = first.y; y < size.y; ++y) {
        for (unsigned x = first.x; x < size.x; ++x) {
          threadIdx = {x, y, z};
          kKernel(Load<Parameters>(words + kFirstWord<kPositions, Parameters...>)...);
          if (has_waited) goto waited;
        }
      }
    }
    continue;
  waited:
    if (only != nullptr) return;
    services->finish_block();
  }
}

template <auto kKernel, typename... Parameters>
__forceinline__ void RunBlocks(const Work& work, void (*)(Parameters...)) {
  RunBlocks<kKernel, Parameters...>(work, typename MakeSequence<sizeof...(Parameters)>::Type{});
}

template <auto kKernel>
void RunKernel(const Work& work) {
  RunBlocks<kKernel>(work, kKernel);
}

}  // namespace weft::cpu

inline void __syncthreads() { weft::cpu::SyncBlock(false); }
inline int __syncthreads_count(int vote) { return weft::cpu::SyncBlock(vote).in_favour; }
inline int __syncthreads_and(int vote) { return weft::cpu::SyncBlock(!vote).in_favour == 0; }
inline int __syncthreads_or(int vote) { return weft::cpu::SyncBlock(vote).in_favour != 0; }

inline void __threadfence_block() {
  ++weft::cpu::era;
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
}
inline void __threadfence() {
  ++weft::cpu::era;
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
}
inline void __threadfence_system() { __threadfence(); }
inline void __nanosleep(unsigned) { __threadfence_block(); }

[[noreturn]] inline void __trap(const char* file = __builtin_FILE(),
                                unsigned line = __builtin_LINE()) {
  weft::cpu::Fail("the kernel trapped", file, line);
}

// What the C library's assert calls, should a module's headers bring that in.
extern "C" inline void __assert_fail(const char* condition, const char* file, unsigned line,
                                     const char*) noexcept {
  static thread_local char problem[512];
  __builtin_snprintf(problem, sizeof problem, "assertion failed: %s", condition);
  weft::cpu::Fail(problem, file, line);
}

#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...)        \
  ((__VA_ARGS__) ? (void)0 \
                 : ::weft::cpu::Fail("assertion failed: " #__VA_ARGS__, __FILE__, __LINE__))
#endif
