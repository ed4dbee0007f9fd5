#include "server/daemon/start_machine.h"

#include <algorithm>
#include <csignal>

#include "absl/time/clock.h"
#include "base/log.h"

namespace weft {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(250);
constexpr absl::Duration kLongestPause = absl::Seconds(5);

}  // namespace

absl::StatusOr<std::unique_ptr<Machine>> StartMachine(const MachineOptions& options,
                                                      absl::Duration timeout,
                                                      Supervisor& supervisor) {
  using Command = Supervisor::Command;
  const absl::Time deadline = absl::Now() + timeout;
  bool reload = false;
  for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    absl::StatusOr<std::unique_ptr<Machine>> machine = Machine::Start(options);
    const absl::Duration left = deadline - absl::Now();
    if (!absl::IsUnavailable(machine.status()) || left <= absl::ZeroDuration()) {
      // Raising the signal again defers the reload until the daemon is serving.
      if (reload) std::raise(SIGHUP);
      return machine;
    }
    Log(LogLevel::kWarning, "waiting_for_gpu", {{"why", machine.status().message()}});
    const Command command = supervisor.Wait(std::min(pause, left));
    if (command == Command::kDrain || command == Command::kStop) {
      return absl::CancelledError("stopped while it waited for the GPU");
    }
    reload |= command == Command::kReload;
  }
}

}  // namespace weft
