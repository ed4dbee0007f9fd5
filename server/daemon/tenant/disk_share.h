// Divides the state directory's disk among tenants, so that each always has room to save its data.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>

namespace weft::api {

// The disk that all tenants share. Thread-safe.
class DiskSpace {
 public:
  explicit DiskSpace(std::filesystem::path directory) : directory_(std::move(directory)) {}

  // The bytes that are free, and are not reserved for any tenant or for the daemon's own records.
  uint64_t Unreserved() const;

 private:
  friend class DiskShare;

  const std::filesystem::path directory_;
  std::atomic<uint64_t> reserved_ = 0;
};

// The space that one tenant uses and reserves on that disk. Named data reserves two copies, since a
// save writes the new file before it removes the old. Use it only on the tenant's loop.
class DiskShare {
 public:
  // `space` is null if the daemon keeps no state.
  explicit DiskShare(std::shared_ptr<DiskSpace> space) : space_(std::move(space)) {}
  DiskShare(const DiskShare&) = delete;
  DiskShare& operator=(const DiskShare&) = delete;
  ~DiskShare() { Set(0, 0); }

  bool exists() const { return space_ != nullptr; }
  uint64_t stored() const { return stored_; }  // Bytes that are written, or are being written.
  uint64_t named() const { return named_; }    // Bytes of named data, saved or not.
  void Set(uint64_t stored, uint64_t named);

  // The bytes that the tenant would have written or reserved after these additions.
  uint64_t Held(uint64_t more_stored = 0, uint64_t more_named = 0) const;
  // The most that the tenant could hold: what it holds now plus the unreserved space.
  uint64_t Left() const { return Held() + space_->Unreserved(); }

 private:
  const std::shared_ptr<DiskSpace> space_;
  uint64_t stored_ = 0;
  uint64_t named_ = 0;
};

}  // namespace weft::api
