// Counts each tenant's memory at each place, and decides whose memory is evicted when another needs
// room.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/graph/place.h"
#include "server/daemon/config/policy.h"
#include "server/daemon/machine/usage.h"

namespace weft {

// The reason why a tenant can't have some memory now.
struct Shortfall {
  enum class Kind : uint8_t {
    kOwn,     // It would exceed the tenant's budget, so only its own data can make way.
    kShared,  // It would exceed all tenants' budget, or another tenant is first in line.
    kSlabs,   // The device has no room for more slabs.
  };

  Place place = Place::kHost;
  Kind kind = Kind::kOwn;
  uint64_t bytes = 0;  // How many bytes are missing.
};

// The ledger's request that a tenant free memory. If it is for 0 bytes, it only asks for a new
// Offer.
struct Demand {
  Shortfall shortfall;
  bool own = false;  // It is for this tenant's own waiting job.
};

// What a tenant could give up at a place.
struct Offer {
  // When the least recently used part was last used, if any can go.
  std::optional<absl::Time> coldest;
  uint64_t pinned_bytes = 0;    // These can't be evicted.
  uint64_t promised_bytes = 0;  // These are being freed, or will be once their jobs end.
  bool copying = false;
  bool freed = false;  // Something has gone since the last offer.
};

class Account;

// The ledger and its accounts are thread-safe.
class Ledger : public std::enable_shared_from_this<Ledger> {
 public:
  struct Space {
    // Places with the same number share one memory, as cuda:0,cuda:0 do.
    int pool = 0;
    uint64_t capacity = 0;          // The pool's free memory plus all tenants' slabs.
    std::optional<uint64_t> limit;  // A limit on all tenants' use of the place.
  };
  struct Totals {
    uint64_t budget = 0;
    uint64_t used = 0;        // This includes what modules take by themselves.
    uint64_t pool_slabs = 0;  // At all the places of its pool.
  };

  explicit Ledger(std::span<const Space> spaces);  // By Number(place).

  // The capacity changes as outside programs and workers' contexts come and go.
  void SetCapacity(Place place, uint64_t capacity);
  // If slabs leave too little room for a new worker, starts to evict some and returns true.
  bool Relieve(Place place);

  Totals TotalsAt(Place place) const;

 private:
  friend class Account;

  struct PlaceState {
    Space space;
    uint64_t reserve = 0;  // For workers' contexts, code and tables.
    uint64_t sharers = 0;
    uint64_t used = 0;
    uint64_t slabs = 0;
    std::vector<Account*> waiters;  // By their arrival_.
    // Until this time, free memory is kept for the first waiter.
    absl::Time reserved_until = absl::InfinitePast();
  };

  uint64_t Budget(Place place) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint64_t PoolSlabs(Place place) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint64_t SlabLimit(Place place) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsAnothersTurn(Place place, const Account* account) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Collect(const Shortfall& shortfall, const Account* asker)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool CollectFromOffers(const Shortfall& shortfall, const Account* asker,
                         absl::Time promised_after) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeWaiters(Place place) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  std::vector<PlaceState> places_ ABSL_GUARDED_BY(mutex_);
  std::vector<Account*> accounts_ ABSL_GUARDED_BY(mutex_);
  uint64_t arrivals_ ABSL_GUARDED_BY(mutex_) = 0;
};

// One tenant's entry in the ledger. It lasts until the tenant's last byte is freed.
class Account {
 public:
  // These are called on any thread, with the ledger locked, so they should only post work.
  struct Listener {
    absl::AnyInvocable<void(Demand)> on_demand;  // To be answered with Report.
    absl::AnyInvocable<void()> on_room;          // While it waits, something has changed.
  };

  Account(std::shared_ptr<Ledger> ledger, const Quotas& quotas, Listener listener,
          std::shared_ptr<const Usage> usage);
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;
  ~Account();
  // The listener is never called after this.
  void Close();

  const Usage& usage() const { return *usage_; }
  void SetQuotas(const Quotas& quotas);
  // Returns the tenant's quota at the place, or else its default limit there, if it has either.
  std::optional<uint64_t> Quota(Place place) const;
  void SetModuleBytes(Place place, uint64_t bytes);

  // The most that the tenant could use if it were alone.
  uint64_t Budget(Place place) const;
  uint64_t DataBytes(Place place) const;
  uint64_t Used(Place place) const;  // With what its modules take.
  // The quota that sets its budget at the place, if one does.
  std::optional<QuotaUse> BindingQuota(Place place) const;
  bool OthersHoldMemory(Place place) const;

  std::optional<Shortfall> Check(Place place, uint64_t bytes) const;
  // These two take nothing if they return a shortfall. An overdraft always succeeds.
  std::optional<Shortfall> Take(Place place, uint64_t bytes, bool overdraft = false);
  std::optional<Shortfall> TakeSlab(Place place, uint64_t bytes);
  void GiveBack(Place place, uint64_t bytes);
  void GiveBackSlab(Place place, uint64_t bytes);
  // As Take and GiveBack, for memory that is lent. Nothing can evict that, so by default a tenant
  // may lend only half of what the other tenants' loans leave of a device.
  std::optional<Shortfall> TakeForLoan(Place place, uint64_t bytes);
  void GiveBackLent(Place place, uint64_t bytes);
  absl::Status Refusal(const Shortfall& shortfall, uint64_t bytes) const;
  absl::Status LoanRefusal(const Shortfall& shortfall, uint64_t bytes) const;

  // Joins the line for the place, and has the least recently used memory of all tenants evicted.
  // Call it again at each on_room, and every so often. Returns false if nothing will be freed.
  bool Ask(const Shortfall& shortfall);
  // How many bytes could be freed, according to the offers that the last Ask gathered.
  uint64_t Movable(const Shortfall& shortfall) const;
  void StopAsking();
  void Report(Place place, const Offer& offer);

 private:
  friend class Ledger;

  struct Holding {
    uint64_t used = 0;
    uint64_t slabs = 0;
    uint64_t module_bytes = 0;
    uint64_t lent = 0;  // The part of `used` that is on loan.
    Offer offer;
    absl::Time offered = absl::InfinitePast();
    absl::Time promised = absl::InfinitePast();  // When its outstanding promise was made.
    std::optional<absl::Time> asked;             // While a demand is unanswered.
    bool asked_for_bytes = false;
    bool asked_for_slabs = false;  // Only then does it close its empty ones.

    uint64_t Movable(Shortfall::Kind kind) const;
  };

  std::optional<uint64_t> QuotaAt(Place place) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(ledger_->mutex_);
  uint64_t OwnBudget(Place place) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(ledger_->mutex_);
  std::optional<uint64_t> LoanLimit(Place place) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(ledger_->mutex_);
  void CountUsed(Place place, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(ledger_->mutex_);
  std::optional<Shortfall> ShortfallOfBytes(Place place, uint64_t bytes) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(ledger_->mutex_);
  std::optional<Shortfall> ShortfallOfSlabs(Place place, uint64_t bytes) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(ledger_->mutex_);
  // The ledger calls this with its mutex held. Clang can't tell that it is this account's ledger.
  void Send(Demand demand, absl::Time now) ABSL_NO_THREAD_SAFETY_ANALYSIS;
  void LeaveLines() ABSL_EXCLUSIVE_LOCKS_REQUIRED(ledger_->mutex_);

  const std::shared_ptr<Ledger> ledger_;
  Quotas quotas_ ABSL_GUARDED_BY(ledger_->mutex_);
  Listener listener_;
  const std::shared_ptr<const Usage> usage_;
  Charge host_charge_ ABSL_GUARDED_BY(ledger_->mutex_);
  // The ledger's mutex guards these two as well, but the ledger and other accounts reach them
  // through pointers that Clang can't follow. `arrival_` says when the account joined its first
  // line, or is 0. Having one order for all places lets a job wait for several.
  uint64_t arrival_ = 0;
  std::vector<Holding> holdings_;  // By Number(place).
};

}  // namespace weft
