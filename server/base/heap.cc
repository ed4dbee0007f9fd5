#include "server/base/heap.h"

#include <gperftools/malloc_extension_c.h>
#include <gperftools/tcmalloc.h>
#include <sys/mman.h>

// NOLINTBEGIN(misc-new-delete-overloads): TCMalloc has the others.
void operator delete(void* block) noexcept { tc_delete(block); }

// A table that grows leaves blocks behind that nothing else is large enough to use, so the pages of
// those go back at once. TCMalloc starts such a block on a page, and gives it whole pages.
void operator delete(void* block, size_t bytes) noexcept {
  constexpr size_t kLargeBytes = 8 << 20;
  if (bytes >= kLargeBytes && block != nullptr) [[unlikely]] {
    madvise(block, bytes, MADV_DONTNEED);
  }
  tc_delete_sized(block, bytes);
}
// NOLINTEND(misc-new-delete-overloads)

namespace weft {
namespace {

// By default the threads' caches creep up to 32 MiB, which is as much again as a small daemon has.
[[gnu::constructor]] void BoundThreadCaches() {
  MallocExtension_SetNumericProperty("tcmalloc.max_total_thread_cache_bytes", 4 << 20);
}

}  // namespace

void TrimHeap() { MallocExtension_ReleaseFreeMemory(); }

}  // namespace weft
