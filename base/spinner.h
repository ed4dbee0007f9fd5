#pragma once

#include <chrono>
#include <optional>

namespace weft::local {

// Decides when a thread that waits for a ring should spin rather than sleep, since waking it can
// cost more than a whole job. It spins for a short while after work, and, if work has been coming
// at a steady rate, around the time when the next is due. Between frequent work it only naps.
// Without work it does neither.
class Spinner {
 public:
  using Clock = std::chrono::steady_clock;

  // Returns how long to spin after work: WEFT_SPIN_US if that is set, and else 1 ms. With fewer
  // than 4 processors the default is 0, since a client, the daemon and a worker would compete for
  // them.
  static Clock::duration DefaultLinger();

  explicit Spinner(Clock::duration linger = DefaultLinger()) : linger_(linger) {}

  void NoteWork(Clock::time_point now);
  // Returns how long to sleep unless woken: 0 means spin, and nullopt means no limit.
  std::optional<Clock::duration> Nap(Clock::time_point now) const;
  bool Spins(Clock::time_point now) const { return Nap(now) == Clock::duration::zero(); }
  // Call this between two checks of the ring. After the first few calls it yields the processor.
  void Pause(Clock::time_point now);

 private:
  const Clock::duration linger_;
  Clock::time_point last_work_;
  Clock::time_point last_yield_;
  // A burst is work with no gap longer than linger_.
  Clock::time_point burst_start_;
  Clock::duration period_{};  // Between the starts of bursts.
  int steadiness_ = 0;
};

}  // namespace weft::local
