#pragma once

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace weft {

// Makes a file of zeroed memory that costs nothing until it is touched. No holder can resize it.
absl::StatusOr<UniqueFd> MakeSealedMemfd(const char* name, uint64_t bytes);

// Owns a shared, writable mapping of the start of a file. The descriptor may be closed after Map.
class Mapping {
 public:
  static absl::StatusOr<Mapping> Map(int fd, uint64_t bytes);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  char* data() const { return data_; }
  uint64_t size() const { return size_; }

 private:
  char* data_ = nullptr;
  uint64_t size_ = 0;
};

}  // namespace weft
