// Programs that call this allocate with TCMalloc. glibc's allocator is slower, and what it keeps
// free for each thread grows for as long as a busy daemon runs.
#pragma once

#include <cstddef>

namespace weft {

// Gives freed memory back to the system, but for `kept_bytes`: touching a fresh page can take a
// microsecond or more.
void TrimHeap(size_t kept_bytes = 0);

}  // namespace weft
