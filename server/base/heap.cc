#include "server/base/heap.h"

#include <gperftools/malloc_extension_c.h>

namespace weft {

void TrimHeap(size_t kept_bytes) {
  size_t free_bytes = 0;
  MallocExtension_GetNumericProperty("tcmalloc.pageheap_free_bytes", &free_bytes);
  if (free_bytes > kept_bytes) MallocExtension_ReleaseToSystem(free_bytes - kept_bytes);
}

}  // namespace weft
