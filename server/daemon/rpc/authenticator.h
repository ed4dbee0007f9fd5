// Who gets in, and the tenants that they get in to.
#pragma once

#include <atomic>
#include <filesystem>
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
  // Its cache directory gets one for each tenant.
  CompilerOptions compiler;
  const store::StateDirectory* state = nullptr;
  std::string sandbox_fault;
};

// Thread-safe. A tenant is made at its first call, and lasts as long as the authenticator.
class Authenticator {
 public:
  Authenticator(Machine& machine, AuthenticatorOptions options,
                std::shared_ptr<const Roster> roster);
  // All calls must have ended.
  ~Authenticator();

  // Makes those that have stored state, without waiting for their calls.
  void OpenStoredTenants();

  // UNAUTHENTICATED or PERMISSION_DENIED if it may not come in.
  absl::StatusOr<Caller> Admit(Credentials credentials);
  // Whether it may still be where it is; it updates `admin`. It costs nothing unless a token has
  // gone, or the config has changed, since the last time.
  absl::Status Recheck(Caller& caller);

  // These three end the calls that may no longer go on.
  void Reconfigure(std::shared_ptr<const Roster> roster);
  absl::Status RevokeToken(const std::string& id);
  void DropExpiredTokens();

  // The meters of the tenant that this user belongs to, which need not have been made yet. Null
  // for a user who needs a token.
  std::shared_ptr<const Usage> UsageOfUser(uid_t uid);
  std::shared_ptr<const Usage> UsageOf(const Tenant& tenant) const;
  // It changes whenever somebody may have lost access.
  uint64_t epoch() const { return epoch_; }

  // By name.
  std::vector<Tenant*> tenants() const;
  // Each tenant's figures, likewise. It waits briefly for their loops, so it is not for one of
  // those, and has the last known figures of any that is busy.
  std::vector<TenantStats> CollectStats() const;
  // For work that may block for a moment, on threads that no tenant's compilations can take.
  void InBackground(EventLoop::Work work);

  // From now on no tenant takes new jobs, nor does one that is made later.
  void Drain();
  bool draining() const { return draining_; }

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
  const Resources resources_;
  const std::shared_ptr<DiskSpace> disk_;  // Null without a state directory.
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<bool> draining_ = false;
  std::atomic<int64_t> last_refusal_logged_ = 0;  // In seconds since 1970.

  mutable absl::Mutex mutex_;
  std::shared_ptr<const Roster> roster_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::unique_ptr<Tenant>> tenants_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::shared_ptr<const Usage>> usages_ ABSL_GUARDED_BY(mutex_);
  std::vector<Charge> tenant_descriptors_ ABSL_GUARDED_BY(mutex_);

  EventLoop background_;
};

}  // namespace weft::api
