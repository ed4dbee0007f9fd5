#include "server/daemon/machine/meter.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/daemon/config/policy.h"
#include "server/daemon/machine/heap.h"

namespace weft {

void Charge::Set(uint64_t amount) {
  if (amount == amount_) return;
  meter_->Add(static_cast<int64_t>(amount - std::exchange(amount_, amount)));
}

bool Charge::TryAdd(uint64_t more) {
  if (more > meter_->room()) return false;
  Set(amount_ + more);
  // Another thread may have seen the same room.
  if (more == 0 || meter_->used() <= meter_->limit()) return true;
  Set(amount_ - more);
  return false;
}

void Meter::SetLimit(std::optional<uint64_t> quota, uint64_t parts) {
  quota_ = std::min(quota.value_or(kNoQuota), kNoQuota);
  parts_ = parts;
}

// Changes from two threads can reach a parent in either order, so it may be below 0 for a moment.
uint64_t Meter::used() const { return std::max<int64_t>(used_.load(std::memory_order_relaxed), 0); }

uint64_t Meter::limit() const {
  const Meter* const parent = options_.parent.get();
  if (parent == nullptr) return quota_;
  const uint64_t others = Excess(parent->used(), Excess(used(), options_.exempt));
  return options_.exempt + std::min<uint64_t>(quota_, Excess(parent->limit(), others) / parts_);
}

uint64_t Meter::room() const { return Excess(limit(), used()); }

Charge Meter::Take(uint64_t amount) {
  Charge charge(shared_from_this());
  charge.Set(amount);
  return charge;
}

absl::StatusOr<Charge> Meter::TryTake(uint64_t amount, std::string_view what) {
  Charge charge(shared_from_this());
  if (!charge.TryAdd(amount)) return Refusal(what);
  return charge;
}

absl::Status Meter::Refusal(std::string_view what) const {
  if (options_.name.empty()) return options_.parent->Refusal(what);
  return QuotaExceeded(
      {std::string(options_.name), static_cast<double>(limit()), static_cast<double>(used())},
      absl::StrCat("there is no room in the daemon for ", what), options_.advice);
}

void Meter::Add(int64_t amount) {
  const int64_t before = used_.fetch_add(amount, std::memory_order_relaxed);
  if (options_.parent == nullptr) return;
  const auto counted = [exempt = static_cast<int64_t>(options_.exempt)](int64_t used) {
    return std::max<int64_t>(used - exempt, 0);
  };
  if (const int64_t change = counted(before + amount) - counted(before)) {
    options_.parent->Add(change);
  }
}

bool internal::GrantHeap(Charge& charge, uint64_t bytes) {
  return RenewHeapReserve() && charge.TryAdd(bytes);
}

}  // namespace weft
