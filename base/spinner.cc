#include "base/spinner.h"

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace weft::local {
namespace {

using std::chrono::microseconds;

constexpr int kProcessorsToSpin = 4;
constexpr microseconds kLinger{1000};
constexpr microseconds kBetweenYields{25};
constexpr microseconds kLongestPeriod{50'000};
constexpr microseconds kAroundDue{500};
// On a virtual machine, a thread that has slept for longer takes 100 us more to wake.
constexpr microseconds kLongestNap{100};
// Steadiness rises by one for each burst that is on time, up to a cap, and falls by one for each
// other burst.
constexpr int kSteady = 2;
constexpr int kMostSteady = 6;

}  // namespace

Spinner::Clock::duration Spinner::DefaultLinger() {
  static const microseconds linger = [] {
    const char* const set = std::getenv("WEFT_SPIN_US");
    if (uint32_t count = 0;
        set != nullptr && std::from_chars(set, set + std::strlen(set), count).ec == std::errc()) {
      return microseconds(count);
    }
    cpu_set_t allowed;
    const bool few = sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
                     CPU_COUNT(&allowed) < kProcessorsToSpin;
    return few ? microseconds(0) : kLinger;
  }();
  return linger;
}

void Spinner::NoteWork(Clock::time_point now) {
  if (now - last_work_ > linger_) {
    const Clock::duration since = now - burst_start_;
    const bool on_time = since < kLongestPeriod && std::chrono::abs(since - period_) < kAroundDue;
    steadiness_ = std::clamp(steadiness_ + (on_time ? 1 : -1), 0, kMostSteady);
    if (on_time) {
      period_ += (since - period_) / 8;
    } else if (steadiness_ < kSteady) {
      period_ = since;
    }
    burst_start_ = now;
  }
  last_work_ = now;
  last_yield_ = now;
}

std::optional<Spinner::Clock::duration> Spinner::Nap(Clock::time_point now) const {
  if (linger_ == Clock::duration::zero()) return std::nullopt;
  if (now - last_work_ < linger_) return Clock::duration::zero();
  if (period_ >= kLongestPeriod || now - last_work_ >= kLongestPeriod) return std::nullopt;
  const Clock::time_point due = burst_start_ + period_;
  if (steadiness_ < kSteady || now > due + kAroundDue) return kLongestNap;
  return std::clamp<Clock::duration>(due - kAroundDue - now, Clock::duration::zero(), kLongestNap);
}

void Spinner::Pause(Clock::time_point now) {
  if (now - last_yield_ > kBetweenYields) {
    last_yield_ = now;
    sched_yield();
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

}  // namespace weft::local
