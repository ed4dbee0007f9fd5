#include "server/daemon/machine/heap.h"

#include <gperftools/malloc_extension.h>
#include <gperftools/malloc_extension_c.h>
#include <gperftools/tcmalloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <new>

#include "core/memory/heap_budget.h"

namespace {

void CountInBudget(void* block, int64_t sign) {
  if (weft::HeapBudget* const budget = weft::HeapBudget::current(); budget && block) {
    budget->Count(sign * static_cast<int64_t>(tc_malloc_size(block)));
  }
}

}  // namespace

// NOLINTBEGIN(misc-new-delete-overloads): TCMalloc has the others.
void* operator new(size_t bytes) {
  void* const block = tc_new(bytes);
  CountInBudget(block, 1);
  return block;
}

void operator delete(void* block) noexcept {
  CountInBudget(block, -1);
  tc_delete(block);
}

// A table that grows leaves blocks behind that nothing else is large enough to use, so the pages of
// those go back at once. TCMalloc starts such a block on a page, and gives it whole pages.
void operator delete(void* block, size_t bytes) noexcept {
  constexpr size_t kLargeBytes = 8 << 20;
  if (bytes >= kLargeBytes && block != nullptr) [[unlikely]] {
    madvise(block, bytes, MADV_DONTNEED);
  }
  CountInBudget(block, -1);
  tc_delete_sized(block, bytes);
}
// NOLINTEND(misc-new-delete-overloads)

namespace weft {
namespace {

// Nothing touches the reserve, so it takes only address space.
constexpr size_t kReserveBytes = 64 << 20;
std::atomic<void*> reserve = nullptr;

void SpendReserve() {
  void* const block = reserve.exchange(nullptr);
  if (block == nullptr) throw std::bad_alloc();
  tc_free(block);
}

[[gnu::constructor]] void KeepReserve() {
  RenewHeapReserve();
  std::set_new_handler(SpendReserve);
}

// By default the threads' caches creep up to 32 MiB, which is as much again as a small daemon has.
[[gnu::constructor]] void BoundThreadCaches() {
  MallocExtension_SetNumericProperty("tcmalloc.max_total_thread_cache_bytes", 4 << 20);
}

// A new graph spends a fifth of its time on faults for fresh pages, unless they are huge ones. Only
// the start of the heap gets those, since the kernel may fill them in again after a trim.
class HugePages final : public SysAllocator {
 public:
  void* Alloc(size_t bytes, size_t* actual_bytes, size_t alignment) override {
    constexpr size_t kPageBytes = 2 << 20;
    if (bytes > left_) return system_->Alloc(bytes, actual_bytes, alignment);
    bytes += -bytes % kPageBytes;
    left_ -= bytes;
    void* const start = system_->Alloc(bytes, actual_bytes, std::max(alignment, kPageBytes));
    if (start != nullptr) madvise(start, bytes, MADV_HUGEPAGE);
    return start;
  }

 private:
  SysAllocator* const system_ = MallocExtension::instance()->GetSystemAllocator();
  size_t left_ = 48 << 20;  // TCMalloc holds a lock while it calls Alloc.
};

[[gnu::constructor]] void UseHugePages() {
  MallocExtension::instance()->SetSystemAllocator(new HugePages);
}

}  // namespace

void TrimHeap() { MallocExtension_ReleaseFreeMemory(); }

bool RenewHeapReserve() {
  if (reserve.load(std::memory_order_relaxed) != nullptr) return true;
  void* const block = tc_malloc(kReserveBytes);
  if (block != nullptr) tc_free(reserve.exchange(block));
  return block != nullptr;
}

}  // namespace weft
