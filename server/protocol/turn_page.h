// The shared memory through which weftd and one worker pass the turn to use a device. They have one
// page for each device, side by side. After a change that the other side must act on, a side sends
// a byte on their *bell*, which is a socket.
#pragma once

#include <sys/socket.h>

#include <atomic>
#include <chrono>
#include <cstdint>

namespace weft {

// The worker may have written anything here. Times are nanoseconds of the steady clock.
struct alignas(64) TurnPage {
  // weftd grants, contests and recalls a turn. The worker changes kContested or kRecalled to kNone.
  // It also moves between kOpen and kHeld without ringing, so a lone tenant never waits for weftd.
  enum class State : uint32_t {
    kNone,
    kOpen,       // The worker has the turn but is idle. weftd may take the turn away.
    kHeld,       // The worker is using the turn, and no other worker wants it.
    kContested,  // The worker returns the turn once it has no work.
    kRecalled,   // The worker queues no more, and returns the turn once nothing is running.
  };

  std::atomic<State> state;

  // weftd writes this.
  std::atomic<int64_t> slice;  // As FairShareScheduler::SliceFor.

  // The worker writes these.
  std::atomic<uint32_t> wanted;
  std::atomic<int64_t> busy_since;  // 0 while nothing is running.
  std::atomic<int64_t> busy_before;
  std::atomic<int64_t> idle_since;
};

inline std::chrono::nanoseconds SteadyNow() {
  return std::chrono::steady_clock::now().time_since_epoch();
}

// If the socket is full, the other side has been rung already.
inline void RingBell(int bell) { send(bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

// Returns whether the other side is still there.
inline bool SilenceBell(int bell) {
  char rings[256];
  return recv(bell, rings, sizeof rings, MSG_DONTWAIT) != 0;
}

}  // namespace weft
