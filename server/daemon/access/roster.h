// Who belongs to which tenant, and who is an admin.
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

// Thread-safe. A refusal is PERMISSION_DENIED, and says why.
class Roster {
 public:
  // With no config there is one tenant, with no limits: the daemon's own user.
  explicit Roster(std::optional<Config> config);

  absl::StatusOr<Identity> OfUser(uid_t uid) const;
  absl::StatusOr<Identity> OfCertificate(const std::string& common_name) const;
  // What a token of that tenant gives.
  absl::StatusOr<Identity> OfTenant(const std::string& name) const;

  bool AllowsSeveralTenants() const;
  // What the config says that has no effect, such as a user whom the machine doesn't know.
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
