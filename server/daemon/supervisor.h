// Whoever started the daemon: its signals, a private daemon's lifeline, and systemd.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/unique_fd.h"

namespace weft {

// A process has one, made before its other threads, since it takes systemd's variables out of the
// environment that children get.
class Supervisor {
 public:
  enum class Command : uint8_t {
    kNone,
    kReload,  // SIGHUP
    kDrain,   // SIGTERM
    kStop,    // SIGINT, or the lifeline's end.
  };

  // `lifeline` is -1 if there is none.
  explicit Supervisor(int lifeline);

  void NotifyReady();
  // A line of sd_notify's protocol, such as "STOPPING=1".
  void Notify(std::string_view state) const;
  // Feeds the watchdog, reaps orphans, and waits for an order for at most that long. Only the main
  // thread may call it.
  Command Wait(absl::Duration timeout);

 private:
  int lifeline_;
  UniqueFd signals_;
  std::string notify_socket_;
  absl::Duration watchdog_interval_ = absl::InfiniteDuration();
  absl::Time next_feed_ = absl::InfinitePast();
};

}  // namespace weft
