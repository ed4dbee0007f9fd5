#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace weft {

// All that one worker can see of the state directory. It is empty at first, so a worker can be
// confined before it has a tenant, and is removed when this goes, which must be after the worker.
class WorkerDirectory {
 public:
  // For the CUDA driver's cache of the PTX that it has compiled: all that a worker may write.
  static constexpr uint64_t kDriverCacheBytes = uint64_t{256} << 20;

  static absl::StatusOr<std::unique_ptr<WorkerDirectory>> Make(const std::filesystem::path& parent);
  // Those of a daemon that was killed.
  static void RemoveAbandoned(const std::filesystem::path& parent);

  explicit WorkerDirectory(std::filesystem::path path);
  ~WorkerDirectory();

  const std::filesystem::path& path() const { return path_; }

  // The driver's cache starts with what `store` has, and ends up there.
  void KeepDriverCacheIn(const std::filesystem::path& store);
  // Whether it holds far more than the driver would put there. Thread-safe.
  bool IsOverfull() const;

  // Links a file of a kernel cache in, and changes `path` to the link's.
  void Admit(std::string& path);

 private:
  void Sweep();

  const std::filesystem::path path_;
  const UniqueFd lock_;
  std::filesystem::path store_;
  absl::flat_hash_set<std::string> admitted_;
  size_t links_made_ = 0;
};

}  // namespace weft
