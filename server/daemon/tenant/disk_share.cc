#include "server/daemon/tenant/disk_share.h"

#include <algorithm>

#include "server/daemon/config/policy.h"

namespace weft::api {

uint64_t DiskSpace::Unreserved() const {
  constexpr uint64_t kMostForRecords = 256 << 20;
  std::error_code error;
  const std::filesystem::space_info disk = std::filesystem::space(directory_, error);
  if (error) return 0;
  return Excess(disk.available, reserved_ + std::min(disk.capacity / 16, kMostForRecords));
}

void DiskShare::Set(uint64_t stored, uint64_t named) {
  const uint64_t reserved = Held() - stored_;
  stored_ = stored;
  named_ = named;
  if (space_) space_->reserved_ += Held() - stored_ - reserved;
}

uint64_t DiskShare::Held(uint64_t more_stored, uint64_t more_named) const {
  const uint64_t named = named_ + more_named;
  return std::max(stored_ + more_stored, named) + named;
}

}  // namespace weft::api
