// The daemon's contact with whatever started it: signals, a private daemon's lifeline, and systemd.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/unique_fd.h"

namespace weft {

// Construct one per process, before any other thread starts, because the constructor removes
// systemd's variables from the environment so that children don't inherit them.
class Supervisor {
 public:
  enum class Command : uint8_t {
    kNone,
    kReload,  // SIGHUP
    kDrain,   // SIGTERM
    kStop,    // SIGINT, or the lifeline has closed.
  };

  // `lifeline` is -1 if there is none.
  explicit Supervisor(int lifeline);

  void NotifyReady();
  // Sends systemd a line of the sd_notify protocol, such as "STOPPING=1".
  void Notify(std::string_view state) const;
  // Feeds the watchdog, reaps orphans, and waits up to `timeout` for a command. Only the main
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
