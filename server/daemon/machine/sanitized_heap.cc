#include "server/daemon/machine/heap.h"

namespace weft {

// A sanitizer has an allocator of its own.
void TrimHeap() {}

bool RenewHeapReserve() { return true; }

}  // namespace weft
