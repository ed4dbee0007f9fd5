// Tunes glibc's allocator. A worker doesn't use TCMalloc, whose caches would outgrow its small
// heap.
#pragma once

#include <malloc.h>

namespace weft {

// Call it before any thread starts.
inline void SetUpWorkerHeap() {
  // Execution queues' threads come and go, and one arena can't reuse another's free memory.
  mallopt(M_ARENA_MAX, 1);
  // By default each freed table of a plan goes back to the system, and fresh pages are slow.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
}

}  // namespace weft
