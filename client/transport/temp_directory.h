#pragma once

#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"

namespace weft::client {

// A fresh directory that only its owner can enter. The destructor removes it and its contents.
class TempDirectory {
 public:
  static absl::StatusOr<TempDirectory> Create();
  TempDirectory(TempDirectory&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ~TempDirectory();

  // The path is short enough for a Unix socket inside the directory.
  const std::filesystem::path& path() const { return path_; }

 private:
  explicit TempDirectory(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
};

}  // namespace weft::client
