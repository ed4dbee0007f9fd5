#include "server/worker/backend/cuda/tables.h"

#include <algorithm>

#include "core/graph/error.h"

namespace weft::cuda {
namespace {

constexpr uint64_t kAlignment = 16;
// Copying a gap of this size costs less than a second copy does.
constexpr uint64_t kGapWorthCopying = 16 << 10;
// Up to this size the driver takes pageable bytes at once, and doesn't wait for the stream.
constexpr uint64_t kMaxCopyBytes = 64 << 10;

}  // namespace

uint64_t Tables::Reserve(uint64_t bytes) {
  const uint64_t offset = image_.size();
  image_.resize(offset + (bytes + kAlignment - 1) / kAlignment * kAlignment);
  return offset;
}

absl::Status Tables::Allocate() {
  WEFT_ASSIGN_OR_RETURN(memory_, AllocateOnDevice(gpu_, image_.size()));
  if (!image_.empty()) stale_ = {{0, image_.size()}};
  return absl::OkStatus();
}

void Tables::Write(uint64_t offset, std::string_view bytes) {
  bytes.copy(image_.data() + offset, bytes.size());
  stale_.emplace_back(offset, offset + bytes.size());
}

absl::Status Tables::Upload(QueueStream& queue_stream) {
  if (stale_.empty()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const CUstream stream, queue_stream.On(gpu_));
  std::ranges::sort(stale_);
  for (size_t i = 0; i < stale_.size();) {
    auto [begin, end] = stale_[i];
    for (; i < stale_.size() && stale_[i].first <= end + kGapWorthCopying; ++i) {
      end = std::max(end, stale_[i].second);
    }
    for (; begin < end; begin += kMaxCopyBytes) {
      WEFT_RETURN_IF_ERROR(WEFT_CU(cuMemcpyHtoDAsync, DevicePointer(AddressOf(begin)),
                                   image_.data() + begin, std::min(end - begin, kMaxCopyBytes),
                                   stream));
    }
  }
  stale_.clear();
  return absl::OkStatus();
}

}  // namespace weft::cuda
