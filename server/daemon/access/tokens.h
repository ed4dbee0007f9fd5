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
  // The id of the token that its maker came with, if any. It lasts no longer than that one.
  std::string maker;
  absl::Time created;
  absl::Time expires = absl::InfiniteFuture();
};

// The tokens that are in force. It keeps only the hashes of their secrets. Thread-safe.
class TokenStore {
 public:
  struct Made {
    AccessToken token;
    std::string secret;
  };

  // Without `state`, tokens last as long as this does.
  explicit TokenStore(const store::StateDirectory* state);

  // Why the stored tokens couldn't be read. Then none works, and none can be made.
  const absl::Status& fault() const { return fault_; }

  // Fills in the id.
  absl::StatusOr<Made> Create(AccessToken token);
  absl::StatusOr<AccessToken> Verify(std::string_view secret) const;
  std::optional<AccessToken> Find(std::string_view id) const;
  // The oldest first; with an empty name, those of all tenants.
  std::vector<AccessToken> List(std::string_view tenant) const;

  // With all that were made from it. Even on failure they stop working, until the daemon ends.
  absl::Status Revoke(const std::string& id);
  // Returns whether there were any.
  bool DropExpired();

 private:
  absl::Status Load();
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
