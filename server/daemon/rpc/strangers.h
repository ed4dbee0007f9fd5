// Bounds what callers without credentials cost the daemon, all of them together.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>

namespace weft::api {

// The connections of one kind that belong to no tenant yet. Thread-safe.
class Strangers : public std::enable_shared_from_this<Strangers> {
 public:
  using Clock = std::chrono::steady_clock;

  // Counts a connection until the result goes. `dismiss` must close it and drop the result, unless
  // that has gone already.
  std::shared_ptr<void> Add(std::function<void()> evict);
  // Dismisses the oldest until there is room for one more. Returns false if those that are left
  // have not yet had a fair time to show their credentials.
  bool MakeRoom();
  // Counts the start of a call, and says when its connection may be read again.
  Clock::time_point ThrottleCall();

 private:
  struct Entry {
    Clock::time_point added;
    std::function<void()> evict;
  };

  absl::Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // The oldest first.
  Clock::time_point next_read_ ABSL_GUARDED_BY(mutex_);
};

// Follows the frames that an HTTP/2 client sends, to see where its calls start.
class FrameScanner {
 public:
  // How many bytes can be read that hold no more than one frame's header.
  uint64_t BytesThroughNextHeader() const { return payload_left_ + kHeaderBytes - header_size_; }
  // Returns whether a call starts among these bytes, which follow the last that it was given.
  bool Scan(std::span<const char> bytes);

 private:
  static constexpr size_t kHeaderBytes = 9;

  uint64_t payload_left_ = 24;  // At first, of the client's preface.
  uint8_t header_[kHeaderBytes] = {};
  size_t header_size_ = 0;
};

}  // namespace weft::api
