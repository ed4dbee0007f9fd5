// Counts how much of a resource something holds, and says how much more it may take.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/memory/heap_budget.h"

namespace weft {

class Meter;

// An amount that counts on a meter until this is destroyed, on any thread.
class Charge {
 public:
  Charge() = default;
  explicit Charge(std::shared_ptr<Meter> meter) : meter_(std::move(meter)) {}
  Charge(Charge&& other) noexcept
      : meter_(std::move(other.meter_)), amount_(std::exchange(other.amount_, 0)) {}
  Charge& operator=(Charge other) noexcept {
    meter_.swap(other.meter_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~Charge() { Set(0); }

  uint64_t amount() const { return amount_; }
  // Changes the amount, whatever the limit.
  void Set(uint64_t amount);
  // Adds to the amount, unless that would pass the limit.
  bool TryAdd(uint64_t more);

 private:
  std::shared_ptr<Meter> meter_;
  uint64_t amount_ = 0;
};

// Meters form a tree, with the machine's at its root. What counts on one also counts on its parent,
// so its limit is never more than what the others below that parent leave. Thread-safe.
class Meter : public std::enable_shared_from_this<Meter> {
 public:
  struct Options {
    std::shared_ptr<Meter> parent;
    // These two are for refusals, and must be literals. Without a name, the parent refuses.
    std::string_view name;
    std::string_view advice;
    // This much may always be held, and only the rest counts on the parent.
    uint64_t exempt = 0;
    uint64_t quota = kNoQuota;  // This is in addition to what is exempt.
  };
  static constexpr uint64_t kNoQuota = uint64_t{1} << 62;

  explicit Meter(Options options) : options_(std::move(options)), quota_(options_.quota) {}

  // Limits the meter to `quota`, and to one part in `parts` of what the other meters leave.
  void SetLimit(std::optional<uint64_t> quota, uint64_t parts);

  uint64_t used() const;
  uint64_t limit() const;
  uint64_t room() const;

  // Takes the amount, whatever the limit.
  Charge Take(uint64_t amount);
  absl::StatusOr<Charge> TryTake(uint64_t amount, std::string_view what);
  // RESOURCE_EXHAUSTED, which says that there is no room for `what`.
  absl::Status Refusal(std::string_view what) const;

 private:
  friend class Charge;

  void Add(int64_t amount);

  const Options options_;
  std::atomic<uint64_t> quota_;
  std::atomic<uint64_t> parts_ = 1;
  std::atomic<int64_t> used_ = 0;
};

namespace internal {

// Adds to the charge, unless its meter or the process itself is out of memory.
bool GrantHeap(Charge& charge, uint64_t bytes);

}  // namespace internal

// Runs `work`, which returns a Status or a StatusOr, with the heap that it takes counted on `meter`
// as a HeapBudget reports it. If the meter or the process runs out of memory, the work is abandoned
// and the result says so. `kept`, unless null, gets a charge for what the work leaves allocated.
template <typename Work>
auto Metered(Meter& meter, std::string_view what, const Work& work, Charge* kept = nullptr)
    -> decltype(work()) {
  Charge charge = meter.Take(0);
  const auto grant = [&](uint64_t bytes) { return internal::GrantHeap(charge, bytes); };
  try {
    const HeapBudget budget(grant);
    auto result = work();
    if (kept != nullptr) {
      charge.Set(budget.held());
      *kept = std::move(charge);
    }
    return result;
  } catch (const std::bad_alloc&) {
    return meter.Refusal(what);
  }
}

}  // namespace weft
