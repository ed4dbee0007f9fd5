#include "server/daemon/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdlib>

#include "absl/log/absl_check.h"
#include "absl/strings/numbers.h"
#include "base/subprocess.h"

namespace weft {
namespace {

std::string TakeVariable(const char* name) {
  const char* value = std::getenv(name);
  std::string taken = value == nullptr ? "" : value;
  unsetenv(name);
  return taken;
}

// Returns a pipe that gets each signal's number. Unlike a blocked signal, a handler isn't passed on
// to the programs that weftd starts.
UniqueFd CatchSignals() {
  static int ends[2];
  ABSL_CHECK_EQ(pipe2(ends, O_CLOEXEC | O_NONBLOCK), 0);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) {
    std::signal(signal, [](int caught) {
      const int saved = errno;
      const char number = static_cast<char>(caught);
      [[maybe_unused]] const ssize_t written = write(ends[1], &number, 1);
      errno = saved;
    });
  }
  return UniqueFd(ends[0]);
}

// The watchdog must be fed on time even if the wall clock jumps.
absl::Time SteadyNow() {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  return absl::FromUnixNanos(now.count());
}

}  // namespace

Supervisor::Supervisor(int lifeline)
    : lifeline_(lifeline), signals_(CatchSignals()), notify_socket_(TakeVariable("NOTIFY_SOCKET")) {
  if (int64_t timeout = 0;
      absl::SimpleAtoi(TakeVariable("WATCHDOG_USEC"), &timeout) && timeout > 0) {
    watchdog_interval_ = absl::Microseconds(timeout) / 4;
  }
}

void Supervisor::NotifyReady() {
  Notify("READY=1");
  // If the write fails, Wait finds that the lifeline has closed.
  if (lifeline_ >= 0) {
    [[maybe_unused]] const ssize_t written = write(lifeline_, "\n", 1);
  }
}

void Supervisor::Notify(std::string_view state) const {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (notify_socket_.empty() || notify_socket_.size() > sizeof address.sun_path) return;
  notify_socket_.copy(address.sun_path, sizeof address.sun_path);
  if (address.sun_path[0] == '@') address.sun_path[0] = '\0';
  const UniqueFd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL,
         reinterpret_cast<sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + notify_socket_.size());
}

Supervisor::Command Supervisor::Wait(absl::Duration timeout) {
  ReapOrphans();
  if (watchdog_interval_ != absl::InfiniteDuration() && SteadyNow() >= next_feed_) {
    Notify("WATCHDOG=1");
    next_feed_ = SteadyNow() + watchdog_interval_;
  }
  const int64_t milliseconds = absl::ToInt64Milliseconds(std::min(timeout, watchdog_interval_));
  pollfd fds[] = {{signals_.get(), POLLIN}, {lifeline_, POLLIN}};
  poll(fds, std::size(fds), static_cast<int>(milliseconds));
  char byte = 0;
  if (read(signals_.get(), &byte, 1) == 1) {
    if (byte == SIGHUP) return Command::kReload;
    return byte == SIGTERM ? Command::kDrain : Command::kStop;
  }
  if (fds[1].revents == 0 || read(lifeline_, &byte, 1) > 0) return Command::kNone;
  lifeline_ = -1;
  return Command::kStop;
}

}  // namespace weft
