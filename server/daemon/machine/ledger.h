// Who has how much memory at each place, and who must give some up for whom.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/graph/place.h"
#include "server/daemon/config/policy.h"
#include "server/daemon/machine/usage.h"

namespace weft {

// Why a tenant can't have some bytes at a place just now.
struct Lack {
  enum class Kind : uint8_t {
    kOwn,     // They would pass its budget, so only its own data can make way.
    kShared,  // They would pass what all tenants together may have, or another is first in line.
    kSlabs,   // The device has no room for more slabs.
  };

  Place place = Place::kHost;
  Kind kind = Kind::kOwn;
  uint64_t bytes = 0;  // How many too many.
};

// What the ledger asks of a tenant. With no bytes it only wants a new Offer.
struct Demand {
  Lack lack;
  bool own = false;  // It is for this tenant's own waiting job.
};

// What a tenant could give up at a place.
struct Offer {
  std::optional<absl::Time> coldest;  // When it was last used; none if nothing can go.
  uint64_t pinned_bytes = 0;          // What can't go.
  uint64_t promised_bytes = 0;        // What is on its way out, or will be once its jobs end.
  bool copying = false;
  bool freed = false;  // Something has gone since the last offer.
};

class Account;

// Thread-safe, as are its accounts.
class Ledger : public std::enable_shared_from_this<Ledger> {
 public:
  struct Space {
    // Places with the same number share one memory, as cuda:0,cuda:0 do.
    int pool = 0;
    uint64_t capacity = 0;          // Of the pool: what is free, with all tenants' slabs.
    std::optional<uint64_t> limit;  // On what all tenants together use at the place.
  };
  struct Totals {
    uint64_t budget = 0;
    uint64_t used = 0;        // With what modules take by themselves.
    uint64_t pool_slabs = 0;  // At all the places of its pool.
  };
  struct TenantUse {
    std::string name;
    std::vector<uint64_t> used;  // By Number(place).
  };

  explicit Ledger(std::span<const Space> spaces);  // By Number(place).

  // Outside programs and workers' contexts come and go.
  void SetCapacity(Place place, uint64_t capacity);
  // If slabs leave too little room for a new worker, has the coldest go. Says whether they do.
  bool Relieve(Place place);

  Totals TotalsAt(Place place) const;
  std::vector<TenantUse> Tenants() const;

 private:
  friend class Account;

  struct PlaceState {
    Space space;
    uint64_t reserve = 0;  // For workers' contexts, code and tables.
    uint64_t sharers = 0;
    uint64_t used = 0;
    uint64_t slabs = 0;
    std::vector<Account*> waiters;  // By their arrival_.
    // Until then, what is free is the first waiter's.
    absl::Time reserved_until = absl::InfinitePast();
  };

  uint64_t Budget(Place place) const;
  uint64_t PoolSlabs(Place place) const;
  uint64_t SlabLimit(Place place) const;
  bool IsAnothersTurn(Place place, const Account* account) const;
  bool Collect(const Lack& lack, const Account* asker);
  bool CollectFromOffers(const Lack& lack, const Account* asker, absl::Time promised_after);
  void WakeWaiters(Place place) const;

  mutable absl::Mutex mutex_;  // Guards the rest, and all of each account.
  std::vector<PlaceState> places_;
  std::vector<Account*> accounts_;
  uint64_t arrivals_ = 0;
};

// One tenant's line in the ledger. It lasts until the tenant's last byte has gone.
class Account {
 public:
  // Called on any thread, with the ledger locked: they should only post to the tenant's.
  struct Listener {
    absl::AnyInvocable<void(Demand)> on_demand;  // To be answered with Report.
    absl::AnyInvocable<void()> on_room;          // While it waits, something has changed.
  };

  Account(std::shared_ptr<Ledger> ledger, std::string name, const Quotas& quotas, Listener listener,
          std::shared_ptr<const Usage> usage);
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;
  ~Account();
  // The listener is never called after this.
  void Close();

  const Usage& usage() const { return *usage_; }
  void SetQuotas(const Quotas& quotas);
  // Its quota at the place, or else its default limit there, if it has either.
  std::optional<uint64_t> Quota(Place place) const;
  void SetModuleBytes(Place place, uint64_t bytes);

  // The most that it could use, were it alone.
  uint64_t Budget(Place place) const;
  uint64_t DataBytes(Place place) const;
  uint64_t Used(Place place) const;  // With what its modules take.
  // The quota that sets its budget at the place, if one does.
  std::optional<QuotaUse> BindingQuota(Place place) const;
  bool OthersHoldMemory(Place place) const;

  std::optional<Lack> Check(Place place, uint64_t bytes) const;
  // These two take nothing if something is lacking. An overdraft lacks nothing.
  std::optional<Lack> Take(Place place, uint64_t bytes, bool overdraft = false);
  std::optional<Lack> TakeSlab(Place place, uint64_t bytes);
  void GiveBack(Place place, uint64_t bytes);
  void GiveBackSlab(Place place, uint64_t bytes);
  // As Take and GiveBack, for memory that is lent. Nothing can evict that, so by default a tenant
  // may lend only half of what the other tenants' loans leave of a device.
  std::optional<Lack> TakeForLoan(Place place, uint64_t bytes);
  void GiveBackLent(Place place, uint64_t bytes);
  absl::Status Refusal(const Lack& lack, uint64_t bytes) const;
  absl::Status LoanRefusal(const Lack& lack, uint64_t bytes) const;

  // Joins the line for the place, and has the coldest memory of all tenants go. Call it again at
  // each on_room, and every so often. False if nothing is going to go.
  bool Ask(const Lack& lack);
  // How many bytes could go, by the offers that the last Ask gathered.
  uint64_t Movable(const Lack& lack) const;
  void StopAsking();
  void Report(Place place, const Offer& offer);

 private:
  friend class Ledger;

  struct Holding {
    uint64_t used = 0;
    uint64_t slabs = 0;
    uint64_t module_bytes = 0;
    uint64_t lent = 0;  // Of what is used.
    Offer offer;
    absl::Time offered = absl::InfinitePast();
    absl::Time promised = absl::InfinitePast();  // Since when all of its promise has been unkept.
    std::optional<absl::Time> asked;             // While a demand is unanswered.
    bool asked_for_bytes = false;
    bool asked_for_slabs = false;  // Only then does it close its empty ones.

    uint64_t Movable(Lack::Kind kind) const;
  };

  std::optional<uint64_t> QuotaAt(Place place) const;
  uint64_t OwnBudget(Place place) const;
  std::optional<uint64_t> LoanLimit(Place place) const;
  void CountUsed(Place place, int64_t bytes);
  std::optional<Lack> LackOfBytes(Place place, uint64_t bytes) const;
  std::optional<Lack> LackOfSlabs(Place place, uint64_t bytes) const;
  void Send(Demand demand, absl::Time now);
  void LeaveLines();

  const std::shared_ptr<Ledger> ledger_;
  const std::string name_;
  Quotas quotas_;
  Listener listener_;
  const std::shared_ptr<const Usage> usage_;
  Charge host_charge_;
  // When it joined its first line, or 0. One order for all places lets a job wait for several.
  uint64_t arrival_ = 0;
  std::vector<Holding> holdings_;  // By Number(place).
};

}  // namespace weft
