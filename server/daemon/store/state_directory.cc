#include "server/daemon/store/state_directory.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace weft::store {
namespace {

namespace fs = std::filesystem;

constexpr char kSchema[] = R"sql(
  CREATE TABLE tokens (
    id TEXT PRIMARY KEY, hash BLOB NOT NULL, tenant TEXT NOT NULL, note TEXT NOT NULL,
    maker TEXT NOT NULL, created REAL NOT NULL, expires REAL NOT NULL);
)sql";

}  // namespace

absl::StatusOr<std::unique_ptr<StateDirectory>> StateDirectory::Open(const fs::path& path) {
  const auto refuse = [&](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat("can't keep state in ", path.string(), ": ", why,
                                                   "; give another --state-dir"));
  };
  std::unique_ptr<StateDirectory> state(new StateDirectory());
  std::error_code error;
  state->path_ = fs::absolute(path, error);
  fs::create_directories(state->path_, error);
  if (error) return refuse(error.message());
  state->lock_ = UniqueFd(open((path / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!state->lock_.valid()) return refuse(std::strerror(errno));
  // Unlike flock's, this lock doesn't pass to a child, which might outlive a killed daemon.
  if (lockf(state->lock_.get(), F_TLOCK, 0) != 0) {
    return refuse(errno == EACCES || errno == EAGAIN ? "another daemon is using it"
                                                     : std::strerror(errno));
  }
  state->database_ = Database::Open(state->path_ / "weft.db", {kSchema, ""});
  if (absl::IsFailedPrecondition(state->database_.status())) return state->database_.status();
  return state;
}

absl::StatusOr<Database*> StateDirectory::database() const {
  if (!database_.ok()) return database_.status();
  return database_->get();
}

fs::path StateDirectory::TenantDirectory(std::string_view tenant) const {
  return path_ / "tenants" / tenant;
}

std::vector<std::string> StateDirectory::Tenants() const {
  std::vector<std::string> names;
  std::error_code none_yet;
  for (fs::directory_iterator at(path_ / "tenants", none_yet), end; at != end;
       at.increment(none_yet)) {
    names.push_back(at->path().filename());
  }
  return names;
}

}  // namespace weft::store
