#pragma once

#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"

namespace weft::client {

// A fresh directory that only its owner can enter. It goes with all that is in it.
class TempDirectory {
 public:
  static absl::StatusOr<TempDirectory> Create();
  TempDirectory(TempDirectory&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ~TempDirectory();

  // Short enough for the path of a socket in it.
  const std::filesystem::path& path() const { return path_; }

 private:
  explicit TempDirectory(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
};

}  // namespace weft::client
