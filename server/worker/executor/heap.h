// A worker's heap is small, and TCMalloc's caches would outgrow it. So it keeps glibc's allocator.
#pragma once

#include <malloc.h>

#include <chrono>

namespace weft {

// Call it before any thread starts.
inline void SetUpWorkerHeap() {
  // Lanes' threads come and go, and what is free in one arena is of no use in another.
  mallopt(M_ARENA_MAX, 1);
  // By default each freed table of a plan goes back to the system, and fresh pages are slow.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
}

// Gives back the free pages among those in use.
class HeapTrimmer {
 public:
  using Clock = std::chrono::steady_clock;

  void TrimIfDue(Clock::time_point now) {
    if (now - trimmed_ < kBetweenTrims) return;
    trimmed_ = now;
    malloc_trim(0);
  }

 private:
  static constexpr std::chrono::seconds kBetweenTrims{5};

  Clock::time_point trimmed_ = Clock::now();
};

}  // namespace weft
