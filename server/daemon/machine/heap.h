// A program that calls this allocates with TCMalloc. glibc's allocator is slower, and what it keeps
// free for each thread grows for as long as a busy daemon runs.
#pragma once

namespace weft {

// Gives freed memory back to the system. Touching it again can take a microsecond a page.
void TrimHeap();

// The heap keeps some memory in reserve, and uses it when the system refuses more, so that work
// that can't be abandoned still ends well. This sets it aside again, and returns false if it can't.
bool RenewHeapReserve();

}  // namespace weft
