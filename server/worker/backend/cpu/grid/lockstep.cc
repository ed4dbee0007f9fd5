#include "server/worker/backend/cpu/grid/lockstep.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

namespace weft::cpu {

uint32_t LockstepWatch::Latest::Before(uint32_t thread) const {
  return thread == thread_ ? of_others_ : of_all_;
}

void LockstepWatch::Latest::Note(uint32_t thread, uint32_t statement) {
  of_others_ = Before(thread);
  thread_ = thread;
  of_all_ = std::max(of_all_, statement);
}

// Once a thread has looped back, its accesses may be later than any statement of the next thread.
uint32_t LockstepWatch::StatementOf(const Touch& touch) {
  const Touch& start = statement_start_;
  if (stale_ || touch.thread != start.thread) {
    has_looped_ = false;
    statement_start_ = touch;
  } else {
    has_looped_ |= touch.statement < start.statement || touch.position == start.position;
    if (touch.statement != start.statement) statement_start_ = touch;
  }
  return has_looped_ ? UINT32_MAX : touch.statement;
}

bool LockstepWatch::IsBrokenBy(const Touch& touch) {
  stale_ |= touch.era != statement_start_.era ||
            touch.thread / kWarpLanes != statement_start_.thread / kWarpLanes;
  if (stale_) elements_.clear();
  const uint32_t statement = StatementOf(touch);
  stale_ = false;
  Element& element = elements_[reinterpret_cast<uintptr_t>(touch.address)];
  // In lockstep, all of a statement's reads come before its writes.
  const bool broken = (touch.reads && element.written.Before(touch.thread) >= touch.statement) ||
                      (touch.writes && element.read.Before(touch.thread) > touch.statement);
  if (touch.reads) element.read.Note(touch.thread, statement);
  if (touch.writes) element.written.Note(touch.thread, statement);
  return broken;
}

std::span<const std::byte> StaticSharedMemory(const Entry& entry) {
  struct Search {
    Dl_info library;
    std::span<const std::byte> found;
  } search{};
  dladdr(&entry, &search.library);
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* state) {
        Search& search = *static_cast<Search*>(state);
        if (library->dlpi_addr != reinterpret_cast<uintptr_t>(search.library.dli_fbase)) return 0;
        for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          if (segment.p_type != PT_TLS || library->dlpi_tls_data == nullptr) continue;
          search.found = {static_cast<const std::byte*>(library->dlpi_tls_data), segment.p_memsz};
        }
        return 1;
      },
      &search);
  return search.found;
}

}  // namespace weft::cpu
