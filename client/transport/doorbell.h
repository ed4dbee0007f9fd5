#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "base/ring_channel.h"

namespace weft::client {

using Deadline = std::chrono::steady_clock::time_point;

// Lets a writing and a reading thread both sleep on a channel's one socket: one of them polls it,
// and wakes the other.
class Doorbell {
 public:
  explicit Doorbell(local::RingChannel& channel) : channel_(channel) {}

  // Counts wake-ups. Read it before the last check of the ring, and pass it to WaitPast.
  uint64_t rings() const { return rings_.load(); }
  bool closed() const { return closed_.load(); }

  // Returns false if the deadline or a signal came before a wake-up. It looks at the socket once
  // even if the deadline has passed.
  bool WaitPast(uint64_t rings, Deadline deadline);

 private:
  local::RingChannel& channel_;
  std::atomic<uint64_t> rings_ = 0;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool polled_ = false;  // Guarded by mutex_.
};

}  // namespace weft::client
