// The memory through which weftd and one worker pass the turn. After changing it in a way that the
// other must act on, either side sends a byte down their *bell*, a socket.
#pragma once

#include <sys/socket.h>

#include <atomic>
#include <chrono>
#include <cstdint>

namespace weft {

// The worker may have written anything here. Times are nanoseconds of the steady clock.
struct TurnPage {
  // weftd gives, changes and recalls a turn. The worker moves between kOpen and kHeld with no word
  // to anybody, which is all that a tenant alone does, and from kContested or kRecalled to kNone.
  enum class State : uint32_t {
    kNone,
    kOpen,       // It has the turn, and nothing is running. weftd may take it away.
    kHeld,       // Nobody else wants it.
    kContested,  // It gives the turn back once it has no work.
    kRecalled,   // It queues no more, and gives the turn back once nothing is running.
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
