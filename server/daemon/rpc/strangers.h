// Limits the total cost of strangers: connections that belong to no tenant yet.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>

namespace weft::api {

// The strangers of one listener. Thread-safe.
class Strangers : public std::enable_shared_from_this<Strangers> {
 public:
  using Clock = std::chrono::steady_clock;

  // Counts a connection until the result is destroyed. `evict` must close the connection and
  // destroy the result, if it still exists.
  std::shared_ptr<void> Add(std::function<void()> evict);
  // Evicts the oldest connections until there is room for one more. Returns false if the remaining
  // ones have not yet had enough time to present credentials.
  bool MakeRoom();
  // Counts the start of a call, and returns the time at which its connection may be read again.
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
  // The most bytes that can be read without passing the end of the next frame header.
  uint64_t BytesThroughNextHeader() const { return payload_left_ + kHeaderBytes - header_size_; }
  // Takes the next bytes of the stream, and returns whether a call starts in them.
  bool Scan(std::span<const char> bytes);

 private:
  static constexpr size_t kHeaderBytes = 9;

  uint64_t payload_left_ = 24;  // The client's preface is skipped like a payload.
  uint8_t header_[kHeaderBytes] = {};
  size_t header_size_ = 0;
};

}  // namespace weft::api
