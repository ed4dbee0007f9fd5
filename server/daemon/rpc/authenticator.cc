#include "server/daemon/rpc/authenticator.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <exception>
#include <future>

#include "absl/time/clock.h"
#include "base/log.h"
#include "server/daemon/machine/ledger.h"

namespace weft::api {
namespace {

// Tenants are limited because each has threads, and one person can have many uids.
constexpr size_t kMaxTenants = 1024;
// A tenant takes descriptors for its loops and its database.
constexpr uint64_t kDescriptorsPerTenant = 10;
constexpr std::chrono::milliseconds kStatsTimeout(250);

// Whether `count` more descriptors can be opened. A tenant that ran out of them while it opened its
// state would have no state until a restart.
bool CanOpen(size_t count) {
  std::vector<UniqueFd> opened(count);
  for (UniqueFd& descriptor : opened) descriptor = UniqueFd(eventfd(0, EFD_CLOEXEC));
  return std::ranges::all_of(opened, &UniqueFd::valid);
}

}  // namespace

Authenticator::Authenticator(Machine& machine, AuthenticatorOptions options,
                             std::shared_ptr<const Roster> roster)
    : machine_(machine),
      options_(std::move(options)),
      tokens_(options_.state),
      usage_log_(options_.state ? std::optional(options_.state->path() / "usage.db")
                                : std::nullopt),
      resources_(machine.ledger().TotalsAt(Place::kHost).budget),
      disk_(options_.state ? std::make_shared<DiskSpace>(options_.state->path()) : nullptr),
      roster_(std::move(roster)) {
  if (!tokens_.fault().ok()) {
    Log(LogLevel::kError, "tokens_unusable", {{"why", tokens_.fault().message()}});
  }
  if (!usage_log_.fault().ok()) {
    Log(LogLevel::kError, "usage_not_stored", {{"why", usage_log_.fault().message()}});
  }
}

void Authenticator::OpenStoredTenants() {
  if (options_.state == nullptr) return;
  for (const std::string& name : options_.state->Tenants()) {
    const absl::StatusOr<Identity> identity = roster()->OfTenant(name);
    const absl::Status status =
        identity.ok() ? OpenTenant(identity->policy, epoch_).status() : identity.status();
    if (!status.ok()) {
      Log(LogLevel::kWarning, "state_left_alone", {{"tenant", name}, {"why", status.message()}});
    }
  }
}

Authenticator::~Authenticator() {
  background_.Stop();
  // A tenant's loop may still call tenants(), so all must stop before any is destroyed.
  for (Tenant* tenant : tenants()) tenant->Stop();
  FlushUsage();
}

void Authenticator::FlushUsage() {
  if (const absl::Status written = usage_log_.Flush(); !written.ok())
    Log(LogLevel::kError, "usage_not_stored", {{"why", written.message()}});
}

std::shared_ptr<const Roster> Authenticator::roster() const {
  const absl::MutexLock lock(mutex_);
  return roster_;
}

absl::StatusOr<Identity> Authenticator::Identify(Caller& caller) const {
  const Credentials& credentials = caller.credentials;
  const std::shared_ptr<const Roster> roster = this->roster();
  if (!credentials.token.empty()) {
    WEFT_ASSIGN_OR_RETURN(const AccessToken token, tokens_.Verify(credentials.token));
    caller.token_id = token.id;
    return roster->OfTenant(token.tenant);
  }
  if (!credentials.certificate.empty()) return roster->OfCertificate(credentials.certificate);
  if (credentials.uid) return roster->OfUser(*credentials.uid);
  return absl::UnauthenticatedError(
      "a client on TCP needs a token or a certificate\n  get a token with `weft token create` on "
      "the daemon's machine, and set WEFT_TOKEN");
}

absl::StatusOr<Caller> Authenticator::Admit(Credentials credentials) {
  Caller caller{.authenticator = this, .credentials = std::move(credentials)};
  while (caller.tenant == nullptr) {
    caller.epoch = epoch_;
    const absl::StatusOr<Identity> identity = Identify(caller);
    if (!identity.ok()) {
      LogRefusal(caller.credentials, identity.status());
      return identity.status();
    }
    caller.admin = identity->admin;
    WEFT_ASSIGN_OR_RETURN(caller.tenant, OpenTenant(identity->policy, caller.epoch));
  }
  return caller;
}

// Returns null if the tenant is new and `epoch` is out of date, since `policy` may be too.
absl::StatusOr<Tenant*> Authenticator::OpenTenant(const TenantPolicy& policy, uint64_t epoch) {
  const absl::MutexLock lock(mutex_);
  if (const auto found = tenants_.find(policy.name); found != tenants_.end()) {
    return found->second.get();
  }
  if (epoch != epoch_) return static_cast<Tenant*>(nullptr);
  if (draining_) return absl::UnavailableError("the daemon is stopping");
  if (tenants_.size() == kMaxTenants) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon has ", kMaxTenants, " tenants, and takes no more"));
  }
  TenantOptions options{policy, options_.compiler};
  options.compiler.cache_directory /= policy.name;
  if (options_.state != nullptr) options.directory = options_.state->TenantDirectory(policy.name);
  options.shares = {OpenUsage(policy), disk_, machine_.devices().size() + 1};
  options.usage_log = &usage_log_;
  options.drained = &drained_;
  Charge descriptors(resources_.descriptors);
  if (!descriptors.TryAdd(kDescriptorsPerTenant) || !CanOpen(2 * kDescriptorsPerTenant)) {
    return absl::ResourceExhaustedError(
        "the daemon has no descriptors left for another tenant\n  ask an admin to raise its limit "
        "on open files");
  }
  std::unique_ptr<Tenant> tenant;
  try {
    tenant = std::make_unique<Tenant>(machine_, std::move(options));
  } catch (const std::exception& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon can't start another tenant: ", error.what()));
  }
  Log(LogLevel::kInfo, "tenant_opened", {{"tenant", policy.name}});
  tenant_descriptors_.push_back(std::move(descriptors));
  return (tenants_[policy.name] = std::move(tenant)).get();
}

std::shared_ptr<const Usage> Authenticator::OpenUsage(const TenantPolicy& policy) {
  std::shared_ptr<const Usage>& usage = usages_[policy.name];
  if (usage == nullptr) usage = std::make_shared<Usage>(resources_, policy.quotas);
  return usage;
}

std::shared_ptr<const Usage> Authenticator::UsageOfUser(uid_t uid) {
  while (true) {
    const uint64_t epoch = epoch_;
    const absl::StatusOr<Identity> identity = roster()->OfUser(uid);
    if (!identity.ok()) return nullptr;
    const absl::MutexLock lock(mutex_);
    if (usages_.size() >= kMaxTenants && !usages_.contains(identity->policy.name)) return nullptr;
    if (epoch == epoch_) return OpenUsage(identity->policy);
  }
}

std::shared_ptr<const Usage> Authenticator::UsageOf(const Tenant& tenant) const {
  const absl::MutexLock lock(mutex_);
  return usages_.at(tenant.name());
}

// Logs at most one refusal a second, so that a stranger can't fill the log.
void Authenticator::LogRefusal(const Credentials& credentials, const absl::Status& why) {
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  if (last_refusal_logged_.exchange(now) == now) return;
  Log(LogLevel::kInfo, "caller_refused",
      {{"from", credentials.uid ? absl::StrCat("uid:", *credentials.uid) : std::string("tcp")},
       {"why", why.message()}});
}

absl::Status Authenticator::Recheck(Caller& caller) {
  const uint64_t epoch = epoch_;
  if (caller.epoch == epoch) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const Identity identity, Identify(caller));
  if (identity.policy.name != caller.tenant->name()) {
    return absl::PermissionDeniedError(
        "the config has moved you to another tenant\n  connect again");
  }
  caller.admin = identity.admin;
  caller.epoch = epoch;
  return absl::OkStatus();
}

void Authenticator::RecheckCalls() {
  ++epoch_;
  for (Tenant* tenant : tenants()) tenant->RecheckCalls();
}

void Authenticator::Reconfigure(std::shared_ptr<const Roster> roster) {
  std::map<std::string, std::shared_ptr<const Usage>> usages;
  {
    const absl::MutexLock lock(mutex_);
    roster_ = roster;
    ++epoch_;
    usages = usages_;
  }
  for (const auto& [name, usage] : usages) {
    if (const auto identity = roster->OfTenant(name); identity.ok()) {
      usage->SetQuotas(identity->policy.quotas);
    }
  }
  for (Tenant* tenant : tenants()) {
    const absl::StatusOr<Identity> identity = roster->OfTenant(tenant->name());
    if (identity.ok()) tenant->SetPolicy(identity->policy);
  }
  RecheckCalls();
}

absl::Status Authenticator::RevokeToken(const std::string& id) {
  absl::Status status = tokens_.Revoke(id);
  RecheckCalls();
  return status;
}

void Authenticator::DropExpiredTokens() {
  if (tokens_.DropExpired()) RecheckCalls();
}

std::vector<Tenant*> Authenticator::tenants() const {
  std::vector<Tenant*> all;
  const absl::MutexLock lock(mutex_);
  for (const auto& [name, tenant] : tenants_) all.push_back(tenant.get());
  return all;
}

absl::StatusOr<Tenant*> Authenticator::FindTenant(const Caller& caller,
                                                  const std::string& name) const {
  if (name.empty() || name == caller.tenant->name()) return caller.tenant;
  if (!caller.admin) {
    return MakeError(absl::StatusCode::kPermissionDenied, {},
                     "only an admin can see or change another tenant's jobs",
                     "leave out the tenant for your own");
  }
  for (Tenant* tenant : tenants()) {
    if (tenant->name() == name) return tenant;
  }
  const absl::Status known = roster()->OfTenant(name).status();
  if (!known.ok()) return absl::NotFoundError(known.message());
  return static_cast<Tenant*>(nullptr);
}

std::vector<TenantStats> Authenticator::CollectStats() const {
  const std::vector<Tenant*> all = tenants();
  std::vector<std::future<void>> counted;
  for (Tenant* tenant : all) {
    std::packaged_task<void()> count([tenant] { tenant->UpdateStats(); });
    counted.push_back(count.get_future());
    tenant->loop().Post(std::move(count));
  }
  const auto deadline = std::chrono::steady_clock::now() + kStatsTimeout;
  for (const std::future<void>& done : counted) done.wait_until(deadline);
  std::vector<TenantStats> stats;
  for (const Tenant* tenant : all) stats.push_back(tenant->last_stats());
  return stats;
}

void Authenticator::InBackground(EventLoop::Work work) {
  background_.InBackground(std::move(work), [] {});
}

void Authenticator::Drain() {
  {
    const absl::MutexLock lock(mutex_);
    draining_ = true;
  }
  for (Tenant* tenant : tenants()) tenant->Drain();
}

}  // namespace weft::api
