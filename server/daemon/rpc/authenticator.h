// Authenticates callers, and owns the tenants that they belong to.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/daemon/access/roster.h"
#include "server/daemon/access/tokens.h"
#include "server/daemon/rpc/caller.h"
#include "server/daemon/tenant/tenant.h"

namespace weft::api {

struct AuthenticatorOptions {
  // Each tenant gets a subdirectory of this cache directory.
  CompilerOptions compiler;
  const store::StateDirectory* state = nullptr;
  std::string sandbox_fault;
};

// Thread-safe. A tenant is created at its first call, and lasts as long as the authenticator.
class Authenticator {
 public:
  Authenticator(Machine& machine, AuthenticatorOptions options,
                std::shared_ptr<const Roster> roster);
  // All calls must have ended.
  ~Authenticator();

  // Creates the tenants that have stored state, without waiting for their first calls.
  void OpenStoredTenants();

  // Identifies the caller and creates its tenant if need be. Returns UNAUTHENTICATED or
  // PERMISSION_DENIED if the credentials give no access.
  absl::StatusOr<Caller> Admit(Credentials credentials);
  // Checks that the caller still has access to its tenant, and updates `caller.admin`. It is free
  // unless a token has been removed or the config has changed since the last check.
  absl::Status Recheck(Caller& caller);

  // Each of these three functions also ends the calls whose callers have lost access.
  void Reconfigure(std::shared_ptr<const Roster> roster);
  absl::Status RevokeToken(const std::string& id);
  void DropExpiredTokens();

  // The meters of the user's tenant, which need not exist yet. Null if the user needs a token.
  std::shared_ptr<const Usage> UsageOfUser(uid_t uid);
  std::shared_ptr<const Usage> UsageOf(const Tenant& tenant) const;
  // A counter that changes whenever some caller may have lost access.
  uint64_t epoch() const { return epoch_; }

  // Returns the tenants in order of name.
  std::vector<Tenant*> tenants() const;
  // The tenant of this name, or the caller's for an empty one. It is null if the tenant has never
  // called. Only an admin may name another's.
  absl::StatusOr<Tenant*> FindTenant(const Caller& caller, const std::string& name) const;
  // Returns each tenant's stats in order of name. It waits briefly for the tenants' loops, so don't
  // call it from one. A busy tenant's stats are its last known ones.
  std::vector<TenantStats> CollectStats() const;
  // Runs work that may block briefly, on threads that tenants' compilations can't occupy.
  void InBackground(EventLoop::Work work);

  // Makes all tenants refuse new jobs. No new tenant is created after this.
  void Drain();
  // Makes all tenants refuse new jobs for as long as an admin wants. The daemon goes on.
  void SetDrained(bool drained) { drained_ = drained; }
  bool draining() const { return draining_ || drained_; }

  store::UsageLog& usage_log() { return usage_log_; }
  // Writes the usage log, and logs a failure. It blocks.
  void FlushUsage();

  Machine& machine() const { return machine_; }
  const AuthenticatorOptions& options() const { return options_; }
  TokenStore& tokens() { return tokens_; }
  std::shared_ptr<const Roster> roster() const;

 private:
  absl::StatusOr<Identity> Identify(Caller& caller) const;
  absl::StatusOr<Tenant*> OpenTenant(const TenantPolicy& policy, uint64_t epoch);
  std::shared_ptr<const Usage> OpenUsage(const TenantPolicy& policy)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RecheckCalls();
  void LogRefusal(const Credentials& credentials, const absl::Status& why);

  Machine& machine_;
  const AuthenticatorOptions options_;
  TokenStore tokens_;
  store::UsageLog usage_log_;
  const Resources resources_;
  const std::shared_ptr<DiskSpace> disk_;  // Null without a state directory.
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> drained_ = false;
  std::atomic<int64_t> last_refusal_logged_ = 0;  // In seconds since 1970.

  mutable absl::Mutex mutex_;
  std::shared_ptr<const Roster> roster_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::unique_ptr<Tenant>> tenants_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::shared_ptr<const Usage>> usages_ ABSL_GUARDED_BY(mutex_);
  std::vector<Charge> tenant_descriptors_ ABSL_GUARDED_BY(mutex_);

  EventLoop background_;
};

}  // namespace weft::api
