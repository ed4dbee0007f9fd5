#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"

namespace weft {

// A directory that is removed when this goes.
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

// Files on disk, each named for its content, of which the longest unused make room for new ones.
// Thread-safe, and several processes may share the directory.
class FileCache {
 public:
  // A file's path. This cache leaves the file there while the pointer lives.
  using File = std::shared_ptr<const std::string>;

  FileCache(const std::filesystem::path& directory, uint64_t capacity_bytes);

  // Null if there is none.
  File Find(const std::string& name);
  // The file appears whole or not at all.
  absl::StatusOr<File> Put(const std::string& name, std::string_view content);

  absl::StatusOr<std::unique_ptr<ScratchDirectory>> MakeScratch() const;

  // Removes files until the rest take at most `bytes` or are all held. Returns what they take.
  uint64_t Shrink(uint64_t bytes);

 private:
  File Hold(const std::string& name);
  void Trim();

  const std::filesystem::path files_;
  const std::filesystem::path scratch_;
  const uint64_t capacity_bytes_;

  std::mutex mutex_;  // Guards the rest.
  absl::flat_hash_map<std::string, std::weak_ptr<const std::string>> held_;
  uint64_t bytes_until_trim_ = 0;
};

}  // namespace weft
