#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "server/daemon/store/database.h"

namespace weft::store {

// A --state-dir, which no other daemon can open while this lasts.
class StateDirectory {
 public:
  // Makes the directory if needed. This succeeds even if the database is damaged, but fails if the
  // database has a newer format.
  static absl::StatusOr<std::unique_ptr<StateDirectory>> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  // Returns the daemon's own database, which holds the tokens, or why it can't be used.
  absl::StatusOr<Database*> database() const;

  std::filesystem::path TenantDirectory(std::string_view tenant) const;
  // Returns the names of the tenants that have a directory.
  std::vector<std::string> Tenants() const;

 private:
  StateDirectory() = default;

  std::filesystem::path path_;
  UniqueFd lock_;
  absl::StatusOr<std::unique_ptr<Database>> database_;
};

}  // namespace weft::store
