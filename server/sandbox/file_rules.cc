#include "server/sandbox/file_rules.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>

#include "core/graph/error.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

// These are newer than the oldest kernel headers that Weft builds with.
constexpr uint64_t kRefer = uint64_t{1} << 13;          // ABI 2
constexpr uint64_t kTruncate = uint64_t{1} << 14;       // ABI 3
constexpr uint64_t kDeviceControl = uint64_t{1} << 15;  // ABI 5
constexpr uint64_t kTcpBindAndConnect = 3;              // ABI 4
constexpr uint64_t kAbstractSocketsAndSignals = 3;      // ABI 6
struct Ruleset {
  uint64_t files;
  uint64_t network;
  uint64_t scopes;
};

constexpr uint64_t kRead = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
constexpr uint64_t kWrite = LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate;
constexpr uint64_t kForPlainFiles =
    LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE | kWrite | kDeviceControl;

uint64_t AccessFor(FileRules::Use use) {
  switch (use) {
    case FileRules::Use::kRead:
      return kRead;
    case FileRules::Use::kRun:
      return kRead | LANDLOCK_ACCESS_FS_EXECUTE;
    case FileRules::Use::kDevice:
      return kRead | kWrite | kDeviceControl;
    case FileRules::Use::kOwn:
      // No links: weftd reads what a compiler leaves, and would follow them.
      return kRead | kWrite | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR |
             LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR;
  }
  return 0;
}

absl::Status ExplainMissingLandlock(int error) {
  constexpr auto kCode = absl::StatusCode::kFailedPrecondition;
  if (error == EOPNOTSUPP) {
    return MakeError(kCode, {}, "the kernel was booted without Landlock",
                     "add landlock to the lsm= list of its command line");
  }
  return MakeError(kCode, {}, "the kernel has no Landlock, or a container's policy hides it",
                   "use Linux 5.13 or later with CONFIG_SECURITY_LANDLOCK, and allow the "
                   "landlock_* system calls");
}

}  // namespace

absl::StatusOr<FileRules> FileRules::Make(const std::vector<fs::path>& hidden) {
  const long abi =
      syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
  if (abi < 0) return ExplainMissingLandlock(errno);
  // The system call filter covers what an older ABI can't, so the newer rights are a second
  // defence.
  const Ruleset ruleset = {.files = (kRefer - 1) | (abi >= 2 ? kRefer : 0) |
                                    (abi >= 3 ? kTruncate : 0) | (abi >= 5 ? kDeviceControl : 0),
                           .network = abi >= 4 ? kTcpBindAndConnect : 0,
                           .scopes = abi >= 6 ? kAbstractSocketsAndSignals : 0};
  UniqueFd fd(static_cast<int>(syscall(SYS_landlock_create_ruleset, &ruleset, sizeof ruleset, 0)));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, "Landlock refused a ruleset");
  FileRules rules(std::move(fd), ruleset.files);
  for (const fs::path& path : hidden) {
    std::error_code error;
    if (fs::path real = fs::weakly_canonical(path, error); !error) {
      rules.hidden_.push_back(std::move(real));
    }
  }
  return rules;
}

void FileRules::Allow(const fs::path& path, Use use) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error || std::ranges::contains(hidden_, real)) return;
  // A rule has no exceptions, so a directory above a hidden path is allowed entry by entry.
  if (std::ranges::any_of(hidden_, [&](const fs::path& hidden) {
        return std::ranges::mismatch(real, hidden).in1 == real.end();
      })) {
    for (fs::directory_iterator at(real, error), end; at != end; at.increment(error)) {
      if (!at->is_symlink(error)) Allow(at->path(), use);
    }
    return;
  }
  const UniqueFd fd(open(real.c_str(), O_PATH | O_CLOEXEC));
  if (!fd.valid()) return;
  const uint64_t possible = fs::is_directory(real, error) ? handled_ : handled_ & kForPlainFiles;
  const landlock_path_beneath_attr rule = {.allowed_access = AccessFor(use) & possible,
                                           .parent_fd = fd.get()};
  if (syscall(SYS_landlock_add_rule, ruleset_.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0) {
    status_.Update(absl::ErrnoToStatus(errno, "Landlock refused a rule for " + real.string()));
  }
}

absl::Status FileRules::Enforce() {
  WEFT_RETURN_IF_ERROR(status_);
  if (syscall(SYS_landlock_restrict_self, ruleset_.get(), 0) == 0) return absl::OkStatus();
  if (errno == E2BIG) {
    return MakeError(absl::StatusCode::kFailedPrecondition, {},
                     "weftd runs within as many Landlock sandboxes as the kernel can nest",
                     "start it outside of one of them");
  }
  return absl::ErrnoToStatus(errno, "Landlock refused to enforce a ruleset");
}

}  // namespace weft
