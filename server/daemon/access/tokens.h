#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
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
  absl::Status Drop(const std::vector<std::string>& ids);

  absl::Status fault_;
  store::Database* database_ = nullptr;

  std::mutex change_mutex_;   // Held through each change, so that look-ups never wait for the disk.
  mutable std::mutex mutex_;  // Guards tokens_.
  absl::flat_hash_map<std::string, AccessToken> tokens_;  // By hash.
};

}  // namespace weft
