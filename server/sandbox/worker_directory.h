#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace weft {

// The only part of the state directory that one worker can see. It starts empty, so a worker can be
// confined before it has a tenant. The destructor removes it, and must run after the worker ends.
class WorkerDirectory {
 public:
  // The size of the CUDA driver's cache of compiled PTX, which is all that a worker may write.
  static constexpr uint64_t kDriverCacheBytes = uint64_t{256} << 20;

  static absl::StatusOr<std::unique_ptr<WorkerDirectory>> Make(const std::filesystem::path& parent);
  // Removes the directories that a killed daemon left behind.
  static void RemoveAbandoned(const std::filesystem::path& parent);

  explicit WorkerDirectory(std::filesystem::path path);
  ~WorkerDirectory();

  const std::filesystem::path& path() const { return path_; }

  // Fills the driver's cache from `store`, and saves it there on destruction.
  void KeepDriverCacheIn(const std::filesystem::path& store);
  // True if the driver's cache is far larger than the driver would make it. Thread-safe.
  bool IsOverfull() const;

  // Hard-links a file of a kernel cache into this directory, and changes `path` to the link's path.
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
