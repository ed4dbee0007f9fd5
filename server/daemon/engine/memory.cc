#include "server/daemon/engine/memory.h"

#include <algorithm>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "base/mapping.h"
#include "core/graph/error.h"
#include "core/memory/range_allocator.h"
#include "core/plan/plan.h"

namespace weft {
namespace {

// Each slab is as large as all before it, within these bounds: a worker pins the whole of a host
// slab.
constexpr uint64_t kSmallestSlab = 4 << 20;
constexpr uint64_t kLargestSharedSlab = 256 << 20;
constexpr uint64_t kHostGranularity = 64 << 10;

void GiveBack(Account& account, Place place, uint64_t bytes, bool own) {
  own ? account.GiveBackLent(place, bytes) : account.GiveBack(place, bytes);
}

}  // namespace

struct Memory::Shared {
  std::shared_ptr<Account> account;
  absl::Mutex mutex;
  absl::AnyInvocable<void()> on_empty_slab ABSL_GUARDED_BY(mutex);
  bool reported ABSL_GUARDED_BY(mutex) = false;
};

struct Slab {
  ~Slab() {
    fd = UniqueFd();
    shared->account->GiveBackSlab(place, bytes);
  }

  std::shared_ptr<Memory::Shared> shared;
  SlabId id{};
  Place place = Place::kHost;
  uint64_t bytes = 0;
  bool own = false;       // A client may have its descriptor.
  RangeAllocator ranges;  // Guarded by shared->mutex, which Clang can't tell from Memory's.
  UniqueFd fd;
  Mapping mapping;
  Charge descriptors;
};

Allocation::Allocation(std::shared_ptr<Slab> slab, uint64_t offset, uint64_t bytes)
    : slab_(std::move(slab)), offset_(offset), owned_bytes_(bytes) {}

Allocation::Allocation(std::shared_ptr<Allocation> whole, uint64_t offset)
    : slab_(whole->slab_), offset_(whole->offset_ + offset), whole_(std::move(whole)) {}

Allocation::~Allocation() {
  if (whole_) return;
  Memory::Shared& shared = *slab_->shared;
  GiveBack(*shared.account, slab_->place, owned_bytes_, slab_->own);
  const absl::MutexLock lock(shared.mutex);
  slab_->ranges.GiveBack(offset_, owned_bytes_);
  const bool worth_closing = slab_->own || slab_->bytes > kSmallestSlab;
  if (slab_->ranges.used() == 0 && worth_closing && shared.on_empty_slab &&
      !std::exchange(shared.reported, true)) {
    shared.on_empty_slab();
  }
}

SlabAddress Allocation::address() const { return {slab_->id, offset_}; }

DeviceManager::Side Allocation::side() const {
  return {slab_->fd.get(), slab_->place, slab_->bytes, offset_};
}

char* Allocation::data() const { return slab_->mapping.data() + offset_; }

Memory::Memory(DeviceManager& device_manager, std::shared_ptr<Account> account,
               absl::AnyInvocable<void()> on_empty_slab)
    : device_manager_(device_manager),
      shared_(std::make_shared<Shared>()),
      slabs_(device_manager.devices().size() + 1) {
  shared_->account = std::move(account);
  const absl::MutexLock lock(shared_->mutex);
  shared_->on_empty_slab = std::move(on_empty_slab);
}

Memory::~Memory() {
  account().Close();
  const absl::MutexLock lock(shared_->mutex);
  shared_->on_empty_slab = nullptr;
}

Account& Memory::account() const { return *shared_->account; }

std::vector<uint64_t> Memory::DeviceBudgets(std::span<const uint64_t> caps) const {
  std::vector<uint64_t> budgets(place_count() - 1);
  for (size_t index = 0; index < budgets.size(); ++index)
    budgets[index] =
        std::min(account().Budget(Device(index)), caps.empty() ? UINT64_MAX : caps[index]);
  return budgets;
}

absl::StatusOr<std::shared_ptr<Allocation>> Memory::Allocate(Place place, uint64_t bytes,
                                                             Terms terms,
                                                             std::optional<Shortfall>* shortfall) {
  std::optional<Shortfall> unasked;
  std::optional<Shortfall>& lacking = shortfall != nullptr ? *shortfall : unasked;
  const bool own = terms == Terms::kOwnSlab;
  // The clamp avoids an overflow, and is above any budget.
  const uint64_t padded = RoundUp(std::clamp<uint64_t>(bytes, 1, uint64_t{1} << 62),
                                  own ? kHostGranularity : kBufferAlignment);
  lacking = own ? account().TakeForLoan(place, padded)
                : account().Take(place, padded, terms == Terms::kOverdraft);
  if (lacking)
    return own ? account().LoanRefusal(*lacking, bytes) : account().Refusal(*lacking, bytes);

  const auto take = [&](const std::shared_ptr<Slab>& slab) -> std::shared_ptr<Allocation> {
    // Jobs that follow each other then get the same addresses, and have nothing to update.
    slab->ranges.Rewind();
    const std::optional<uint64_t> offset = slab->ranges.Take(padded);
    return offset ? std::make_shared<Allocation>(slab, *offset, padded) : nullptr;
  };
  if (!own) {
    const absl::MutexLock lock(shared_->mutex);
    for (const std::shared_ptr<Slab>& slab : slabs_[Number(place)]) {
      // A small range would keep a large slab from ever being closed.
      if (slab->own || (slab->bytes > kLargestSharedSlab && padded < slab->bytes / 2)) continue;
      if (std::shared_ptr<Allocation> allocation = take(slab)) return allocation;
    }
  }
  const absl::StatusOr<std::shared_ptr<Slab>> slab = MakeSlab(place, padded, own, lacking);
  if (!slab.ok()) {
    GiveBack(account(), place, padded, own);
    return slab.status();
  }
  const absl::MutexLock lock(shared_->mutex);
  return take(*slab);
}

absl::StatusOr<std::shared_ptr<Slab>> Memory::MakeSlab(Place place, uint64_t at_least, bool own,
                                                       std::optional<Shortfall>& shortfall) {
  // Ordinary slabs are bounded by the memory quotas, so they are never refused a descriptor. A slab
  // that a client may map has a second one until the client claims it.
  Charge descriptors = usage().descriptors->Take(own ? 0 : 1);
  if (own && !descriptors.TryAdd(2)) {
    return usage().descriptors->Refusal("another loan or piece of shared memory");
  }
  uint64_t held = 0;
  for (const std::shared_ptr<Slab>& slab : slabs_[Number(place)])
    held += slab->own ? 0 : slab->bytes;
  const uint64_t budget = account().Budget(place);
  const uint64_t generous = own ? 0
                                : std::min(std::clamp(held, kSmallestSlab, kLargestSharedSlab),
                                           budget - std::min(held, budget));
  const uint64_t granularity = place == Place::kHost
                                   ? kHostGranularity
                                   : device_manager_.devices()[DeviceIndex(place)].granularity;
  uint64_t bytes = RoundUp(std::max(at_least, generous), granularity);
  if (account().TakeSlab(place, bytes)) {
    bytes = RoundUp(at_least, granularity);
    shortfall = account().TakeSlab(place, bytes);
    if (shortfall) return account().Refusal(*shortfall, at_least);
  }

  auto slab = std::make_shared<Slab>(shared_, SlabId{next_slab_++}, place, bytes, own,
                                     RangeAllocator(bytes));
  slab->descriptors = std::move(descriptors);
  absl::StatusOr<UniqueFd> fd = device_manager_.MakeSlab(place, bytes);
  if (absl::IsResourceExhausted(fd.status())) shortfall = {place, Shortfall::Kind::kSlabs, bytes};
  WEFT_ASSIGN_OR_RETURN(slab->fd, std::move(fd));
  if (place == Place::kHost) {
    WEFT_ASSIGN_OR_RETURN(slab->mapping, Mapping::Map(slab->fd.get(), bytes));
  }
  return slabs_[Number(place)].emplace_back(std::move(slab));
}

std::vector<ClosedSlab> Memory::Trim(std::optional<Place> full) {
  std::vector<ClosedSlab> closed;
  const absl::MutexLock lock(shared_->mutex);
  if (!full) shared_->reported = false;
  for (std::vector<std::shared_ptr<Slab>>& slabs : slabs_) {
    std::erase_if(slabs, [&](const std::shared_ptr<Slab>& slab) {
      const bool goes = full ? slab->place == full : slab->own || slab->bytes > kSmallestSlab;
      if (!goes || slab->ranges.used() > 0) return false;
      closed.push_back({slab->id, slab->place, slab->bytes, slab});
      return true;
    });
  }
  return closed;
}

void Copies::Add(std::shared_ptr<Allocation> from, std::shared_ptr<Allocation> to, uint64_t bytes) {
  transfers_.push_back({from->side(), to->side(), bytes});
  kept_.insert(kept_.end(), {std::move(from), std::move(to)});
}

void Copies::Add(Copies others) {
  transfers_.insert(transfers_.end(), others.transfers_.begin(), others.transfers_.end());
  std::ranges::move(others.kept_, std::back_inserter(kept_));
}

uint64_t Copies::bytes() const {
  uint64_t total = 0;
  for (const DeviceManager::Transfer& transfer : transfers_) total += transfer.bytes;
  return total;
}

absl::StatusOr<std::shared_ptr<Allocation>> Copies::AddToHost(std::shared_ptr<Allocation> from,
                                                              uint64_t bytes, Memory::Terms terms) {
  auto to = memory_->Allocate(Place::kHost, bytes, terms);
  if (to.ok()) Add(std::move(from), *to, bytes);
  return to;
}

}  // namespace weft
