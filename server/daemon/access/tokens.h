#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/daemon/store/state_directory.h"

namespace weft {

struct AccessToken {
  std::string id;
  std::string tenant;
  std::string note;
  // The id of the token that was used to create this one, if any. This one expires no later.
  std::string maker;
  absl::Time created;
  absl::Time expires = absl::InfiniteFuture();
};

// The valid tokens. Only the hashes of their secrets are stored. Thread-safe.
class TokenStore {
 public:
  struct Made {
    AccessToken token;
    std::string secret;
  };

  // Without `state`, tokens are kept only in memory.
  explicit TokenStore(const store::StateDirectory* state);

  // Why the stored tokens couldn't be read. After such an error no token works or can be created.
  const absl::Status& fault() const { return fault_; }

  // Gives the token an id and a secret, and stores it. The secret can't be had again later.
  absl::StatusOr<Made> Create(AccessToken token);
  absl::StatusOr<AccessToken> Verify(std::string_view secret) const;
  std::optional<AccessToken> Find(std::string_view id) const;
  // Lists the tenant's tokens, oldest first. An empty name lists those of all tenants.
  std::vector<AccessToken> List(std::string_view tenant) const;

  // Revokes the token and all tokens created with it. If the disk fails, they still stop working
  // until the daemon restarts.
  absl::Status Revoke(const std::string& id);
  // Removes the expired tokens, and returns whether there were any.
  bool DropExpired();

 private:
  absl::Status Drop(const std::vector<std::string>& ids)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);

  absl::Status fault_;
  store::Database* database_ = nullptr;

  // A change holds this while it writes to the disk, so that look-ups need not wait for that.
  absl::Mutex change_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, AccessToken> tokens_ ABSL_GUARDED_BY(mutex_);  // By hash.
};

}  // namespace weft
