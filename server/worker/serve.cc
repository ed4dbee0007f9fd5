#include "server/worker/serve.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <optional>

#include "server/backend/cpu/crash.h"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;
using std::chrono::nanoseconds;

// Waking a thread can cost more than a whole job on a GPU, so the loop stays awake for a while
// after anything has happened.
constexpr microseconds kSpinWhileBusy{2000};
constexpr microseconds kSpinWhileIdle{300};
constexpr microseconds kLongestNap{500};
constexpr microseconds kBetweenFaultChecks{1000};

// How long a loop that must poll its lanes may sleep. Naps grow with the wait, so that they add a
// small share to it.
std::optional<nanoseconds> Nap(JobTable::Waiting waiting, nanoseconds quiet) {
  if (waiting == JobTable::Waiting::kForMessages) {
    return quiet < kSpinWhileIdle ? std::optional(nanoseconds(0)) : std::nullopt;
  }
  return quiet < kSpinWhileBusy ? nanoseconds(0) : std::min<nanoseconds>(quiet / 64, kLongestNap);
}

absl::Status Loop(JobTable& jobs, ChannelToDaemon& channel, int progress_fd) {
  WEFT_ASSIGN_OR_RETURN(const int crash_fd, cpu::WatchForCrashes());
  Clock::time_point last_event = Clock::now();
  Clock::time_point last_check = last_event;
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const JobTable::Waiting waiting, jobs.Advance());
    const Clock::time_point now = Clock::now();
    if (channel.queued_bytes() > 0 || waiting == JobTable::Waiting::kForNothing) last_event = now;
    WEFT_ASSIGN_OR_RETURN(const bool blocked, channel.Flush());
    if (progress_fd >= 0 || now - last_check > kBetweenFaultChecks) {
      last_check = now;
      WEFT_RETURN_IF_ERROR(jobs.CheckForFaults());
    }

    std::optional<nanoseconds> nap;
    if (waiting == JobTable::Waiting::kForNothing) {
      nap = nanoseconds(0);
    } else if (progress_fd < 0) {
      nap = Nap(waiting, now - last_event);
    }
    const timespec timeout = {.tv_nsec = nap.value_or(nanoseconds(0)).count()};
    pollfd watched[] = {{channel.fd(), static_cast<short>(POLLIN | (blocked ? POLLOUT : 0))},
                        {progress_fd, POLLIN},
                        {crash_fd, POLLIN}};
    if (ppoll(watched, std::size(watched), nap ? &timeout : nullptr, nullptr) < 0 &&
        errno != EINTR) {
      return absl::ErrnoToStatus(errno, "ppoll failed");
    }

    if (watched[2].revents != 0) return absl::AbortedError(cpu::DescribeCrash());
    if (eventfd_t count = 0; watched[1].revents != 0) eventfd_read(progress_fd, &count);
    if ((watched[0].revents & ~POLLOUT) != 0) {
      WEFT_ASSIGN_OR_RETURN(auto received, channel.Receive());
      for (auto& [message, fd] : received) {
        WEFT_RETURN_IF_ERROR(jobs.Handle(std::move(message), std::move(fd)));
      }
      last_event = Clock::now();
    }
  }
}

}  // namespace

absl::Status Serve(JobTable& jobs, ChannelToDaemon& channel, int progress_fd) {
  prctl(PR_SET_TIMERSLACK, 1000);
  const absl::Status status = Loop(jobs, channel, progress_fd);
  return absl::IsUnavailable(status) ? absl::OkStatus() : status;
}

}  // namespace weft
