#include "server/daemon/rpc/strangers.h"

#include <algorithm>
#include <utility>

namespace weft::api {
namespace {

constexpr size_t kMaxStrangers = 64;
constexpr std::chrono::milliseconds kTimeToShowCredentials(500);
// gRPC takes memory for a call before the daemon can refuse it, so calls must come no faster than
// they are refused.
constexpr std::chrono::microseconds kCallInterval(500);
constexpr int kCallBurst = 16;

}  // namespace

std::shared_ptr<void> Strangers::Add(std::function<void()> evict) {
  absl::ReleasableMutexLock lock(mutex_);
  const auto entry = entries_.emplace(entries_.end(), Clock::now(), std::move(evict));
  lock.Release();
  return {this, [self = shared_from_this(), entry](void*) {
            const absl::MutexLock removing(self->mutex_);
            self->entries_.erase(entry);
          }};
}

bool Strangers::MakeRoom() {
  while (true) {
    absl::ReleasableMutexLock lock(mutex_);
    if (entries_.size() < kMaxStrangers) return true;
    if (Clock::now() - entries_.front().added < kTimeToShowCredentials) return false;
    const std::function<void()> evict = entries_.front().evict;
    lock.Release();
    evict();
  }
}

Strangers::Clock::time_point Strangers::ThrottleCall() {
  const absl::MutexLock lock(mutex_);
  next_read_ = std::max(next_read_, Clock::now() - kCallBurst * kCallInterval) + kCallInterval;
  return next_read_;
}

bool FrameScanner::Scan(std::span<const char> bytes) {
  constexpr uint8_t kHeadersFrame = 1;
  bool call_starts = false;
  while (true) {
    const size_t skipped = std::min<uint64_t>(payload_left_, bytes.size());
    payload_left_ -= skipped;
    if (skipped == bytes.size()) return call_starts;
    header_[header_size_++] = bytes[skipped];
    bytes = bytes.subspan(skipped + 1);
    if (header_size_ < kHeaderBytes) continue;
    header_size_ = 0;
    payload_left_ = header_[0] << 16 | header_[1] << 8 | header_[2];
    call_starts |= header_[3] == kHeadersFrame;
  }
}

}  // namespace weft::api
