#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace weft {

// A Landlock ruleset: what it doesn't allow is refused.
class FileRules {
 public:
  enum class Use : uint8_t {
    kRead,
    kRun,     // Read and execute.
    kDevice,  // Read, write and control what is there already.
    kOwn,     // Also make and remove plain files and directories.
  };

  // Allowing a directory never allows any of the `hidden` paths below it.
  static absl::StatusOr<FileRules> Make(const std::vector<std::filesystem::path>& hidden);

  // Allows a file, or a directory and all below it. A path that can't be opened is skipped.
  void Allow(const std::filesystem::path& path, Use use);

  // Binds the calling thread, and the threads and processes that it starts from now on.
  absl::Status Enforce();

 private:
  FileRules(UniqueFd ruleset, uint64_t handled) : ruleset_(std::move(ruleset)), handled_(handled) {}

  UniqueFd ruleset_;
  uint64_t handled_;
  std::vector<std::filesystem::path> hidden_;
  absl::Status status_;
};

}  // namespace weft
