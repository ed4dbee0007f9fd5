#include "client/transport/doorbell.h"

#include <poll.h>

#include <algorithm>
#include <limits>

namespace weft::client {
namespace {

int MillisecondsUntil(Deadline deadline) {
  if (deadline == Deadline::max()) return -1;
  const auto left =
      std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now()).count();
  return static_cast<int>(std::clamp<int64_t>(left, 0, std::numeric_limits<int>::max()));
}

}  // namespace

bool Doorbell::WaitPast(uint64_t rings, Deadline deadline) {
  std::unique_lock lock(mutex_);
  const auto is_free = [&] { return rings_ != rings || !polled_; };
  // The latest deadline overflows in wait_until, which then spins with the lock held.
  if (deadline == Deadline::max()) {
    changed_.wait(lock, is_free);
  } else if (!changed_.wait_until(lock, deadline, is_free)) {
    return false;
  }
  if (rings_ != rings || closed_) return true;
  polled_ = true;
  lock.unlock();
  pollfd socket = {channel_.fd(), POLLIN};
  const bool rang = poll(&socket, 1, MillisecondsUntil(deadline)) > 0;
  if (rang && !channel_.ReadSocket()) closed_ = true;
  lock.lock();
  polled_ = false;
  if (rang) ++rings_;
  changed_.notify_all();
  return rang;
}

}  // namespace weft::client
