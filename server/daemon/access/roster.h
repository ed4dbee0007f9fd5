// Maps users, certificates and tokens to tenants, as the config says.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/daemon/access/accounts.h"
#include "server/daemon/config/config.h"

namespace weft {

struct Identity {
  TenantPolicy policy;
  bool admin = false;
};

// Thread-safe. A look-up may block. A refusal is PERMISSION_DENIED, and says why.
class Roster {
 public:
  // With no config there is one tenant, with no limits: the daemon's own user.
  explicit Roster(std::optional<Config> config);

  absl::StatusOr<Identity> OfUser(uid_t uid) const;
  absl::StatusOr<Identity> OfCertificate(const std::string& common_name) const;
  // The identity that a token of this tenant gives.
  absl::StatusOr<Identity> OfTenant(const std::string& name) const;

  bool AllowsSeveralTenants() const;
  // Describes the entries of the config that have no effect, such as an unknown user.
  std::vector<std::string> Warnings() const;

 private:
  struct CachedIdentity {
    absl::StatusOr<Identity> identity;
    absl::Time until;
  };

  absl::StatusOr<Identity> LookUpUser(uid_t uid) const;
  const TenantConfig* FindTenant(std::string_view name) const;
  Identity OfListed(const TenantConfig& tenant) const;

  std::optional<Config> config_;  // Only the constructor changes it.

  mutable absl::Mutex mutex_;
  mutable absl::flat_hash_map<uid_t, CachedIdentity> users_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft
