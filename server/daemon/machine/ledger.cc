#include "server/daemon/machine/ledger.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace weft {
namespace {

constexpr uint64_t kLargestReserve = uint64_t{2} << 30;
// A large budget moves in steps, so that plans made for it outlast small changes in what is free.
constexpr uint64_t kBudgetStep = 256 << 20;
constexpr absl::Duration kOfferLife = absl::Milliseconds(50);
// A tenant whose thread is busy for longer is passed over.
constexpr absl::Duration kAnswerTime = absl::Milliseconds(100);
// How long what was freed for the first waiter is kept for it.
constexpr absl::Duration kReservationTime = absl::Milliseconds(200);
// Data in use goes once its jobs end, which may take hours. After so long, other data goes for it.
constexpr absl::Duration kPromiseTime = absl::Milliseconds(500);

// Nothing can evict a running job's data, so by default a tenant leaves one part in so many of a
// device to the others.
constexpr uint64_t kPartsOfADevice = 8;

}  // namespace

Ledger::Ledger(std::span<const Space> spaces) {
  for (const Space& space : spaces) {
    places_.push_back(
        {.space = space,
         .reserve = std::min(space.capacity / 4, kLargestReserve),
         .sharers = static_cast<uint64_t>(std::ranges::count(spaces, space.pool, &Space::pool))});
  }
}

void Ledger::SetCapacity(Place place, uint64_t capacity) {
  const absl::MutexLock lock(mutex_);
  if (std::exchange(places_[Number(place)].space.capacity, capacity) < capacity) WakeWaiters(place);
}

bool Ledger::Relieve(Place place) {
  const absl::MutexLock lock(mutex_);
  const uint64_t slabs = PoolSlabs(place);
  const uint64_t excess = Excess(slabs, SlabLimit(place));
  // Any part of it helps.
  return excess > 0 &&
         Collect({place, Shortfall::Kind::kSlabs, std::min(excess, kBudgetStep)}, nullptr);
}

Ledger::Totals Ledger::TotalsAt(Place place) const {
  const absl::MutexLock lock(mutex_);
  Totals totals{Budget(place), places_[Number(place)].used, PoolSlabs(place)};
  for (const Account* account : accounts_)
    totals.used += account->holdings_[Number(place)].module_bytes;
  return totals;
}

uint64_t Ledger::Budget(Place place) const {
  const PlaceState& state = places_[Number(place)];
  uint64_t budget = Excess(state.space.capacity, state.reserve);
  if (budget > 4 * kBudgetStep) budget -= budget % kBudgetStep;
  return state.space.limit ? std::min(*state.space.limit, budget) : budget / state.sharers;
}

uint64_t Ledger::PoolSlabs(Place place) const {
  uint64_t slabs = 0;
  for (const PlaceState& other : places_) {
    if (other.space.pool == places_[Number(place)].space.pool) slabs += other.slabs;
  }
  return slabs;
}

// Slabs are never quite full, so they may take half of the reserve.
uint64_t Ledger::SlabLimit(Place place) const {
  const PlaceState& state = places_[Number(place)];
  return Excess(state.space.capacity, state.reserve / 2);
}

bool Ledger::IsAnothersTurn(Place place, const Account* account) const {
  const PlaceState& state = places_[Number(place)];
  if (state.waiters.empty() || state.waiters.front() == account) return false;
  return absl::Now() < state.reserved_until ||
         std::ranges::any_of(
             accounts_,
             [&](const Account* other) { return other->holdings_[Number(place)].offer.copying; });
}

bool Ledger::Collect(const Shortfall& shortfall, const Account* asker) {
  const absl::Time now = absl::Now();
  bool awaits_answer = false;
  for (Account* account : accounts_) {
    const Account::Holding& holding = account->holdings_[Number(shortfall.place)];
    if (holding.slabs == 0) continue;
    const bool stale = now - holding.offered > kOfferLife ||
                       (shortfall.kind == Shortfall::Kind::kSlabs && !holding.asked_for_slabs);
    if (stale && !holding.asked)
      account->Send({{shortfall.place, shortfall.kind}, account == asker}, now);
    awaits_answer |= holding.asked && now - *holding.asked < kAnswerTime;
  }
  return awaits_answer || CollectFromOffers(shortfall, asker, now - kPromiseTime) ||
         CollectFromOffers(shortfall, asker, absl::InfinitePast());
}

// An older promise counts as memory that can't go, unless it is being copied.
bool Ledger::CollectFromOffers(const Shortfall& shortfall, const Account* asker,
                               absl::Time promised_after) {
  uint64_t promised = 0;
  uint64_t available = 0;
  Account* coldest = nullptr;
  absl::Time coldest_use = absl::InfiniteFuture();
  for (Account* account : accounts_) {
    const Account::Holding& holding = account->holdings_[Number(shortfall.place)];
    if (holding.slabs == 0 || holding.asked) continue;
    const Offer& offer = holding.offer;
    const uint64_t late =
        holding.promised < promised_after && !offer.copying ? offer.promised_bytes : 0;
    promised += offer.promised_bytes - late;
    available += Excess(holding.Movable(shortfall.kind), late);
    if (offer.coldest && *offer.coldest < coldest_use) {
      coldest = account;
      coldest_use = *offer.coldest;
    }
  }
  if (promised >= shortfall.bytes) return true;
  // Nobody's data is moved for a job that would still not fit.
  if (coldest == nullptr || available < shortfall.bytes)
    return promised > 0 && promised_after == absl::InfinitePast();
  coldest->Send({{shortfall.place, shortfall.kind, shortfall.bytes - promised}, coldest == asker},
                absl::Now());
  return true;
}

void Ledger::WakeWaiters(Place place) const {
  for (Account* waiter : places_[Number(place)].waiters) waiter->listener_.on_room();
}

Account::Account(std::shared_ptr<Ledger> ledger, const Quotas& quotas, Listener listener,
                 std::shared_ptr<const Usage> usage)
    : ledger_(std::move(ledger)),
      quotas_(quotas),
      listener_(std::move(listener)),
      usage_(std::move(usage)),
      host_charge_(usage_->host_memory) {
  const absl::MutexLock lock(ledger_->mutex_);
  holdings_.resize(ledger_->places_.size());
  ledger_->accounts_.push_back(this);
}

Account::~Account() { Close(); }

void Account::Close() {
  const absl::MutexLock lock(ledger_->mutex_);
  LeaveLines();
  std::erase(ledger_->accounts_, this);
}

void Account::SetQuotas(const Quotas& quotas) {
  const absl::MutexLock lock(ledger_->mutex_);
  quotas_ = quotas;
}

std::optional<uint64_t> Account::Quota(Place place) const {
  const absl::MutexLock lock(ledger_->mutex_);
  return QuotaAt(place);
}

void Account::SetModuleBytes(Place place, uint64_t bytes) {
  const absl::MutexLock lock(ledger_->mutex_);
  holdings_[Number(place)].module_bytes = bytes;
}

uint64_t Account::Budget(Place place) const {
  const absl::MutexLock lock(ledger_->mutex_);
  return OwnBudget(place);
}

uint64_t Account::DataBytes(Place place) const {
  const absl::MutexLock lock(ledger_->mutex_);
  return holdings_[Number(place)].used;
}

uint64_t Account::Used(Place place) const {
  const absl::MutexLock lock(ledger_->mutex_);
  return holdings_[Number(place)].used + holdings_[Number(place)].module_bytes;
}

std::optional<QuotaUse> Account::BindingQuota(Place place) const {
  const absl::MutexLock lock(ledger_->mutex_);
  const Holding& holding = holdings_[Number(place)];
  const std::optional<uint64_t> quota = QuotaAt(place);
  if (!quota || Excess(*quota, holding.module_bytes) > ledger_->Budget(place)) return std::nullopt;
  return QuotaUse{place == Place::kHost ? "host_memory" : "device_memory",
                  static_cast<double>(*quota),
                  static_cast<double>(holding.used + holding.module_bytes)};
}

bool Account::OthersHoldMemory(Place place) const {
  const absl::MutexLock lock(ledger_->mutex_);
  return ledger_->places_[Number(place)].slabs > holdings_[Number(place)].slabs;
}

std::optional<Shortfall> Account::Check(Place place, uint64_t bytes) const {
  const absl::MutexLock lock(ledger_->mutex_);
  if (const std::optional<Shortfall> shortfall = ShortfallOfBytes(place, bytes)) return shortfall;
  const Holding& holding = holdings_[Number(place)];
  return ShortfallOfSlabs(place, Excess(holding.used + bytes, holding.slabs));
}

std::optional<Shortfall> Account::Take(Place place, uint64_t bytes, bool overdraft) {
  const absl::MutexLock lock(ledger_->mutex_);
  if (const std::optional<Shortfall> shortfall = ShortfallOfBytes(place, bytes);
      shortfall && !overdraft)
    return shortfall;
  CountUsed(place, static_cast<int64_t>(bytes));
  return std::nullopt;
}

std::optional<Shortfall> Account::TakeForLoan(Place place, uint64_t bytes) {
  const absl::MutexLock lock(ledger_->mutex_);
  uint64_t& lent = holdings_[Number(place)].lent;
  if (const uint64_t excess = Excess(lent + bytes, LoanLimit(place).value_or(UINT64_MAX))) {
    return Shortfall{place, Shortfall::Kind::kOwn, excess};
  }
  if (const std::optional<Shortfall> shortfall = ShortfallOfBytes(place, bytes)) return shortfall;
  lent += bytes;
  CountUsed(place, static_cast<int64_t>(bytes));
  return std::nullopt;
}

void Account::GiveBackLent(Place place, uint64_t bytes) {
  const absl::MutexLock lock(ledger_->mutex_);
  holdings_[Number(place)].lent -= bytes;
  CountUsed(place, -static_cast<int64_t>(bytes));
}

void Account::CountUsed(Place place, int64_t bytes) {
  holdings_[Number(place)].used += bytes;
  ledger_->places_[Number(place)].used += bytes;
  if (place == Place::kHost) host_charge_.Set(holdings_[Number(place)].used);
}

std::optional<Shortfall> Account::TakeSlab(Place place, uint64_t bytes) {
  const absl::MutexLock lock(ledger_->mutex_);
  if (const std::optional<Shortfall> shortfall = ShortfallOfSlabs(place, bytes)) return shortfall;
  holdings_[Number(place)].slabs += bytes;
  ledger_->places_[Number(place)].slabs += bytes;
  return std::nullopt;
}

void Account::GiveBack(Place place, uint64_t bytes) {
  const absl::MutexLock lock(ledger_->mutex_);
  CountUsed(place, -static_cast<int64_t>(bytes));
}

void Account::GiveBackSlab(Place place, uint64_t bytes) {
  const absl::MutexLock lock(ledger_->mutex_);
  holdings_[Number(place)].slabs -= bytes;
  ledger_->places_[Number(place)].slabs -= bytes;
}

absl::Status Account::Refusal(const Shortfall& shortfall, uint64_t bytes) const {
  const std::string problem =
      absl::StrCat(PlaceName(shortfall.place), " has no room for ", bytes, " more bytes");
  if (const std::optional<QuotaUse> quota = BindingQuota(shortfall.place);
      quota && shortfall.kind == Shortfall::Kind::kOwn) {
    return QuotaExceeded(*quota, problem, "free some data, or ask an admin to raise the quota");
  }
  const Ledger::Totals totals = ledger_->TotalsAt(shortfall.place);
  return absl::ResourceExhaustedError(
      absl::StrCat(problem, ": ", totals.used, " of ", totals.budget, " are in use"));
}

absl::Status Account::LoanRefusal(const Shortfall& shortfall, uint64_t bytes) const {
  {
    const absl::MutexLock lock(ledger_->mutex_);
    const uint64_t lent = holdings_[Number(shortfall.place)].lent;
    if (const auto limit = LoanLimit(shortfall.place); limit && lent + bytes > *limit) {
      return QuotaExceeded(
          {"device_memory", static_cast<double>(*limit), static_cast<double>(lent)},
          absl::StrCat(PlaceName(shortfall.place), " has no room to lend ", bytes, " more bytes"),
          "end some loans, or ask an admin to set the quota");
    }
  }
  return Refusal(shortfall, bytes);
}

bool Account::Ask(const Shortfall& shortfall) {
  const absl::MutexLock lock(ledger_->mutex_);
  if (arrival_ == 0) arrival_ = ++ledger_->arrivals_;
  Ledger::PlaceState& state = ledger_->places_[Number(shortfall.place)];
  if (!std::ranges::contains(state.waiters, this)) {
    const auto later = std::ranges::upper_bound(state.waiters, arrival_, {}, &Account::arrival_);
    if (later == state.waiters.begin()) state.reserved_until = absl::Now() + kReservationTime;
    state.waiters.insert(later, this);
  }
  return shortfall.bytes == 0 || ledger_->IsAnothersTurn(shortfall.place, this) ||
         ledger_->Collect(shortfall, this);
}

uint64_t Account::Movable(const Shortfall& shortfall) const {
  const absl::MutexLock lock(ledger_->mutex_);
  uint64_t bytes = 0;
  for (const Account* account : ledger_->accounts_)
    bytes += account->holdings_[Number(shortfall.place)].Movable(shortfall.kind);
  return bytes;
}

uint64_t Account::Holding::Movable(Shortfall::Kind kind) const {
  return Excess(kind == Shortfall::Kind::kSlabs ? slabs : used, offer.pinned_bytes);
}

void Account::StopAsking() {
  const absl::MutexLock lock(ledger_->mutex_);
  LeaveLines();
}

void Account::Report(Place place, const Offer& offer) {
  const absl::MutexLock lock(ledger_->mutex_);
  Holding& holding = holdings_[Number(place)];
  holding.offered = absl::Now();
  if (holding.offer.promised_bytes == 0 || offer.freed) holding.promised = holding.offered;
  holding.offer = offer;
  holding.asked.reset();
  if (offer.freed || std::exchange(holding.asked_for_bytes, false))
    ledger_->places_[Number(place)].reserved_until = holding.offered + kReservationTime;
  ledger_->WakeWaiters(place);
}

std::optional<uint64_t> Account::QuotaAt(Place place) const {
  if (place == Place::kHost) {
    if (quotas_.host_memory || !quotas_.HasDefault("host_memory")) return quotas_.host_memory;
    return usage_->host_memory->limit();
  }
  if (quotas_.device_memory || !quotas_.HasDefault("device_memory")) return quotas_.device_memory;
  const uint64_t budget = ledger_->Budget(place);
  return budget - budget / kPartsOfADevice;
}

std::optional<uint64_t> Account::LoanLimit(Place place) const {
  if (place == Place::kHost || quotas_.device_memory || !quotas_.HasDefault("device_memory")) {
    return std::nullopt;
  }
  uint64_t others = 0;
  for (const Account* account : ledger_->accounts_) {
    if (account != this) others += account->holdings_[Number(place)].lent;
  }
  return Excess(ledger_->Budget(place), others) / 2;
}

uint64_t Account::OwnBudget(Place place) const {
  const uint64_t budget = ledger_->Budget(place);
  const std::optional<uint64_t> quota = QuotaAt(place);
  return quota ? std::min(budget, Excess(*quota, holdings_[Number(place)].module_bytes)) : budget;
}

std::optional<Shortfall> Account::ShortfallOfBytes(Place place, uint64_t bytes) const {
  if (const uint64_t excess = Excess(holdings_[Number(place)].used + bytes, OwnBudget(place)))
    return Shortfall{place, Shortfall::Kind::kOwn, excess};
  const Ledger::PlaceState& state = ledger_->places_[Number(place)];
  const uint64_t excess = Excess(state.used + bytes, ledger_->Budget(place));
  if (excess > 0 || (state.space.limit && ledger_->IsAnothersTurn(place, this)))
    return Shortfall{place, Shortfall::Kind::kShared, excess};
  return std::nullopt;
}

// The host's slabs cost nothing until they are touched.
std::optional<Shortfall> Account::ShortfallOfSlabs(Place place, uint64_t bytes) const {
  if (place == Place::kHost || bytes == 0) return std::nullopt;
  const uint64_t excess = Excess(ledger_->PoolSlabs(place) + bytes, ledger_->SlabLimit(place));
  if (excess == 0 && !ledger_->IsAnothersTurn(place, this)) return std::nullopt;
  return Shortfall{place, Shortfall::Kind::kSlabs, excess};
}

void Account::Send(Demand demand, absl::Time now) {
  Holding& holding = holdings_[Number(demand.shortfall.place)];
  holding.asked = now;
  holding.asked_for_bytes = demand.shortfall.bytes > 0;
  holding.asked_for_slabs = demand.shortfall.kind == Shortfall::Kind::kSlabs;
  listener_.on_demand(demand);
}

void Account::LeaveLines() {
  arrival_ = 0;
  for (size_t number = 0; number < holdings_.size(); ++number) {
    const auto place = static_cast<Place>(number);
    Ledger::PlaceState& state = ledger_->places_[number];
    if (state.waiters.empty()) continue;
    const bool was_first = state.waiters.front() == this;
    std::erase(state.waiters, this);
    if (!was_first) continue;
    state.reserved_until = absl::Now() + kReservationTime;
    ledger_->WakeWaiters(place);
  }
}

}  // namespace weft
