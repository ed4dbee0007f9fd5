#include "client/python/native/shared_reader.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace weft::client {
namespace {

// While a waiter has the turn, the background thread naps instead of watching the socket. Being
// woken at the end of each turn would cost every job a system call.
constexpr int kNapMilliseconds = 1;

thread_local SharedReader* reader_of_this_waiter = nullptr;
// True from a refused nested wait until its Leave, which must not end the outer wait's turn.
thread_local bool is_nested = false;

}  // namespace

SharedReader::SharedReader(RingCall& call)
    : call_(call), wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!wake_.valid()) throw std::system_error(errno, std::generic_category(), "eventfd");
}

bool SharedReader::TakeTurn() {
  std::thread::id nobody;
  return HasTurn() || reader_.compare_exchange_strong(nobody, std::this_thread::get_id());
}

bool SharedReader::AwaitAsWaiter(Deadline deadline) {
  if (reader_of_this_waiter != this) GiveWay();
  // A signal handler or a finalizer may get here while its thread is in the middle of a response.
  is_nested = reader_of_this_waiter != nullptr ? reader_of_this_waiter->accepted_ : HasTurn();
  if (is_nested || !TakeTurn()) return false;
  reader_of_this_waiter = this;
  return call_.AwaitResponse(deadline) && call_.response().has_value();
}

bool SharedReader::Accept() {
  if (reader_of_this_waiter != this) return false;
  return accepted_ = true;
}

void SharedReader::Skip() {
  if (reader_of_this_waiter != this) return;
  call_.Pop();
  accepted_ = false;
}

void SharedReader::GiveWay() {
  if (reader_of_this_waiter != nullptr && !reader_of_this_waiter->accepted_) Leave();
}

void SharedReader::Leave() {
  if (std::exchange(is_nested, false)) return;
  SharedReader* const reader = std::exchange(reader_of_this_waiter, nullptr);
  if (reader == nullptr) return;
  reader->accepted_ = false;
  const bool idle = reader->call_.Rest();
  reader->reader_ = std::thread::id();
  if (!idle) eventfd_write(reader->wake_.get(), 1);
}

void SharedReader::AwaitInBackground() {
  if (HasTurn()) call_.Pop();
  while (true) {
    pollfd watched[] = {{wake_.get(), POLLIN}, {call_.fd(), POLLIN}};
    if (TakeTurn()) {
      if (call_.AwaitResponse(Deadline::clock::now(), RingCall::Waiting::kSleep)) return;
      reader_ = std::thread::id();
    } else {
      poll(watched, 1, kNapMilliseconds);
    }
    poll(watched, 2, -1);
    if (eventfd_t count = 0; watched[0].revents != 0) eventfd_read(wake_.get(), &count);
  }
}

}  // namespace weft::client
