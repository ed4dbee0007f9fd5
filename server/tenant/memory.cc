#include "server/tenant/memory.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "core/graph/error.h"
#include "core/memory/range_allocator.h"
#include "core/plan/plan.h"
#include "server/base/mapping.h"

namespace weft {
namespace {

// Each slab is as large as all before it, within these bounds: a worker pins the whole of a host
// slab.
constexpr uint64_t kSmallestSlab = 4 << 20;
constexpr uint64_t kLargestSharedSlab = 256 << 20;
constexpr uint64_t kHostGranularity = 64 << 10;

}  // namespace

struct Memory::Ledger {
  absl::Mutex mutex;  // Guards the rest, and each slab's ranges.
  std::vector<uint64_t> used;
  absl::AnyInvocable<void()> on_empty_slab;
  bool reported = false;
};

struct Slab {
  std::shared_ptr<Memory::Ledger> ledger;
  SlabId id{};
  Place place = Place::kHost;
  uint64_t bytes = 0;
  UniqueFd fd;
  Mapping mapping;
  RangeAllocator ranges;
};

Allocation::Allocation(std::shared_ptr<Slab> slab, uint64_t offset, uint64_t bytes)
    : slab_(std::move(slab)), offset_(offset), owned_bytes_(bytes) {}

Allocation::Allocation(std::shared_ptr<Allocation> whole, uint64_t offset)
    : slab_(whole->slab_), offset_(whole->offset_ + offset), whole_(std::move(whole)) {}

Allocation::~Allocation() {
  if (whole_) return;
  Memory::Ledger& ledger = *slab_->ledger;
  const absl::MutexLock lock(ledger.mutex);
  slab_->ranges.GiveBack(offset_, owned_bytes_);
  ledger.used[Number(slab_->place)] -= owned_bytes_;
  if (slab_->ranges.used() == 0 && ledger.on_empty_slab && !std::exchange(ledger.reported, true)) {
    ledger.on_empty_slab();
  }
}

SlabAddress Allocation::address() const { return {slab_->id, offset_}; }

Keeper::Side Allocation::side() const {
  return {slab_->fd.get(), slab_->place, slab_->bytes, offset_};
}

char* Allocation::data() const { return slab_->mapping.data() + offset_; }

Memory::Memory(Keeper& keeper, std::vector<uint64_t> budgets,
               absl::AnyInvocable<void()> on_empty_slab)
    : keeper_(keeper),
      budgets_(std::move(budgets)),
      ledger_(std::make_shared<Ledger>()),
      slabs_(budgets_.size()) {
  ledger_->used.resize(budgets_.size());
  ledger_->on_empty_slab = std::move(on_empty_slab);
}

Memory::~Memory() {
  const absl::MutexLock lock(ledger_->mutex);
  ledger_->on_empty_slab = nullptr;
}

absl::StatusOr<std::shared_ptr<Allocation>> Memory::Allocate(Place place, uint64_t bytes) {
  const uint64_t padded = RoundUp(bytes, kBufferAlignment);
  const auto take = [&](const std::shared_ptr<Slab>& slab) -> std::shared_ptr<Allocation> {
    // A small range would keep a large slab from ever being closed.
    if (slab->bytes > kLargestSharedSlab && padded < slab->bytes / 2) return nullptr;
    // Jobs that follow each other then get the same addresses, and have nothing to update.
    slab->ranges.Rewind();
    const std::optional<uint64_t> offset = slab->ranges.Take(padded);
    if (!offset) return nullptr;
    ledger_->used[Number(place)] += padded;
    return std::make_shared<Allocation>(slab, *offset, padded);
  };
  {
    const absl::MutexLock lock(ledger_->mutex);
    const uint64_t used = ledger_->used[Number(place)];
    if (padded > budgets_[Number(place)] - used) {
      return absl::ResourceExhaustedError(absl::StrCat(PlaceName(place), " has no room for ", bytes,
                                                       " more bytes: ", used, " of ",
                                                       budgets_[Number(place)], " are in use"));
    }
    for (const std::shared_ptr<Slab>& slab : slabs_[Number(place)]) {
      if (std::shared_ptr<Allocation> allocation = take(slab)) return allocation;
    }
  }
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<Slab> slab, MakeSlab(place, padded));
  const absl::MutexLock lock(ledger_->mutex);
  return take(slab);
}

absl::StatusOr<std::shared_ptr<Slab>> Memory::MakeSlab(Place place, uint64_t at_least) {
  uint64_t held = 0;
  for (const std::shared_ptr<Slab>& slab : slabs_[Number(place)]) held += slab->bytes;
  const uint64_t left = budgets_[Number(place)] - std::min(held, budgets_[Number(place)]);
  const uint64_t generous = std::min(std::clamp(held, kSmallestSlab, kLargestSharedSlab), left);
  const uint64_t granularity =
      place == Place::kHost ? kHostGranularity : keeper_.devices()[DeviceIndex(place)].granularity;
  const uint64_t bytes = RoundUp(std::max(at_least, generous), granularity);

  WEFT_ASSIGN_OR_RETURN(UniqueFd fd, keeper_.MakeSlab(place, bytes));
  Mapping mapping;
  if (place == Place::kHost) {
    WEFT_ASSIGN_OR_RETURN(mapping, Mapping::Map(fd.get(), bytes));
  }
  return slabs_[Number(place)].emplace_back(
      std::make_shared<Slab>(ledger_, SlabId{next_slab_++}, place, bytes, std::move(fd),
                             std::move(mapping), RangeAllocator(bytes)));
}

std::vector<SlabId> Memory::Trim() {
  std::vector<SlabId> closed;
  const absl::MutexLock lock(ledger_->mutex);
  ledger_->reported = false;
  for (std::vector<std::shared_ptr<Slab>>& slabs : slabs_) {
    std::erase_if(slabs, [&](const std::shared_ptr<Slab>& slab) {
      // Every job needs a little, so the smallest stay.
      if (slab->ranges.used() > 0 || slab->bytes <= kSmallestSlab) return false;
      closed.push_back(slab->id);
      return true;
    });
  }
  return closed;
}

bool Memory::IsWithinBudget(Place place, uint64_t more_bytes) const {
  return RoundUp(more_bytes, kBufferAlignment) <= budgets_[Number(place)] - Used()[Number(place)];
}

std::vector<uint64_t> Memory::Used() const {
  const absl::MutexLock lock(ledger_->mutex);
  return ledger_->used;
}

}  // namespace weft
