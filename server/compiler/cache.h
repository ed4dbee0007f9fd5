#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace weft {

// Owns a directory, and removes it on destruction.
class ScratchDirectory {
 public:
  explicit ScratchDirectory(std::filesystem::path path) : path_(std::move(path)) {}
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// A cache of files on disk, each named by a digest, that evicts the least recently used. It is
// thread-safe, and several processes may share the directory.
class FileCache {
 public:
  // A file's path. This FileCache does not evict the file while the pointer lives.
  using File = std::shared_ptr<const std::string>;

  FileCache(const std::filesystem::path& directory, uint64_t capacity_bytes);

  // Returns null if there is no such file, and otherwise marks the file as used.
  File Find(const std::string& name);
  // Writes the file atomically.
  absl::StatusOr<File> Put(const std::string& name, std::string_view content);

  absl::StatusOr<std::unique_ptr<ScratchDirectory>> MakeScratch() const;

  // Evicts files until the rest take at most `bytes` or are all held. Returns the bytes that
  // remain.
  uint64_t Shrink(uint64_t bytes);

 private:
  File Hold(const std::string& name);
  void Trim() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path files_;
  const std::filesystem::path scratch_;
  const uint64_t capacity_bytes_;

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<const std::string>> held_ ABSL_GUARDED_BY(mutex_);
  uint64_t bytes_until_trim_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace weft
