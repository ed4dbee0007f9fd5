#include "server/worker/executor/serve.h"

#include <malloc.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <optional>

#include "absl/time/time.h"
#include "base/spinner.h"
#include "server/worker/backend/cpu/crash.h"

namespace weft {
namespace {

using Clock = local::Spinner::Clock;
using std::chrono::microseconds;
using std::chrono::nanoseconds;

// A GPU can't wake the loop, so the loop polls the execution queues. It spins at first, and then
// naps for a small fraction of the time that it has waited.
constexpr microseconds kSpinForQueues{2000};
constexpr microseconds kLongestNap{500};
constexpr microseconds kBetweenFaultChecks{1000};
constexpr microseconds kBetweenPolls{200};
constexpr std::chrono::seconds kBetweenTrims{5};
// After this many messages, the loop starts the jobs that have arrived.
constexpr int kMessagesAtOnce = 8;

class Loop {
 public:
  Loop(Executor& executor, ChannelToDaemon& channel, int progress_fd, int crash_fd)
      : executor_(executor), channel_(channel), progress_fd_(progress_fd), crash_fd_(crash_fd) {}

  absl::Status Run() {
    while (true) WEFT_RETURN_IF_ERROR(RunOnce());
  }

 private:
  absl::Status RunOnce() {
    WEFT_ASSIGN_OR_RETURN(bool worked, HandleMessages());
    WEFT_ASSIGN_OR_RETURN(const Executor::Waiting waiting, executor_.Advance());
    const uint64_t queued = channel_.queued_bytes();
    WEFT_RETURN_IF_ERROR(channel_.Flush().status());
    worked |= waiting == Executor::Waiting::kForNothing || channel_.queued_bytes() < queued;

    const Clock::time_point now = Clock::now();
    if (worked) spinner_.NoteWork(last_work_ = now);
    if (progress_fd_ >= 0 || now - last_check_ > kBetweenFaultChecks) {
      last_check_ = now;
      WEFT_RETURN_IF_ERROR(executor_.CheckForFaults());
    }

    const std::optional<nanoseconds> nap = worked ? nanoseconds(0) : Nap(waiting, now);
    if (!nap && now - last_trim_ >= kBetweenTrims) {
      last_trim_ = now;
      malloc_trim(0);  // Returns free pages in the middle of the heap to the system.
    }
    if (nap != nanoseconds(0)) return Sleep(nap);
    if (now - last_poll_ > kBetweenPolls) {
      last_poll_ = now;
      WEFT_RETURN_IF_ERROR(Poll(nap));
    }
    if (!worked) spinner_.Pause(now);
    return absl::OkStatus();
  }

  // Returns true if any message had arrived.
  absl::StatusOr<bool> HandleMessages() {
    for (int count = 0; count < kMessagesAtOnce; ++count) {
      WEFT_ASSIGN_OR_RETURN(std::optional<ChannelToDaemon::Received> next, channel_.Next());
      if (!next) return count > 0;
      WEFT_RETURN_IF_ERROR(executor_.Handle(std::move(next->message), std::move(next->fd)));
    }
    return true;
  }

  // Returns how long to sleep, or nothing to sleep until woken.
  std::optional<nanoseconds> Nap(Executor::Waiting waiting, Clock::time_point now) const {
    if (waiting == Executor::Waiting::kForMessages) return spinner_.Nap(now);
    // Spinning would take a processor from the CPU's tasks.
    if (progress_fd_ >= 0) return std::nullopt;
    const nanoseconds quiet = now - last_work_;
    return quiet < kSpinForQueues ? nanoseconds(0)
                                  : std::min<nanoseconds>(quiet / 256, kLongestNap);
  }

  absl::Status Sleep(std::optional<nanoseconds> nap) {
    local::RingChannel& rings = channel_.rings();
    rings.Sleep();
    const absl::Status status = rings.Arrived() ? absl::OkStatus() : Poll(nap);
    rings.Wake();
    return status;
  }

  absl::Status Poll(std::optional<nanoseconds> nap) {
    const timespec timeout = absl::ToTimespec(absl::FromChrono(nap.value_or(nanoseconds(0))));
    pollfd watched[] = {{channel_.fd(), POLLIN},
                        {progress_fd_, POLLIN},
                        {crash_fd_, POLLIN},
                        {executor_.bell_fd(), POLLIN}};
    if (ppoll(watched, std::size(watched), nap ? &timeout : nullptr, nullptr) < 0 &&
        errno != EINTR) {
      return absl::ErrnoToStatus(errno, "ppoll failed");
    }
    if (watched[2].revents != 0) return absl::AbortedError(cpu::DescribeCrash());
    if (eventfd_t count = 0; watched[1].revents != 0) eventfd_read(progress_fd_, &count);
    if (watched[3].revents != 0) executor_.AnswerBell();
    return watched[0].revents != 0 ? local::StatusOf(channel_.rings().ReadSocket())
                                   : absl::OkStatus();
  }

  Executor& executor_;
  ChannelToDaemon& channel_;
  const int progress_fd_;
  const int crash_fd_;
  local::Spinner spinner_;
  Clock::time_point last_work_;
  Clock::time_point last_check_;
  Clock::time_point last_poll_;
  Clock::time_point last_trim_ = Clock::now();
};

}  // namespace

absl::Status Serve(Executor& executor, ChannelToDaemon& channel, int progress_fd) {
  prctl(PR_SET_TIMERSLACK, 1000);
  WEFT_ASSIGN_OR_RETURN(const int crash_fd, cpu::WatchForCrashes());
  const absl::Status status = Loop(executor, channel, progress_fd, crash_fd).Run();
  return absl::IsUnavailable(status) ? absl::OkStatus() : status;
}

}  // namespace weft
