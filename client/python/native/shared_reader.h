#pragma once

#include <atomic>
#include <thread>

#include "base/unique_fd.h"
#include "client/transport/ring_client.h"

namespace weft::client {

// Decides which thread reads the call that carries a session's runs. A background thread normally
// does. But waking a thread can take longer than a job, so a thread that waits for a job takes over
// whenever the background thread isn't in the middle of a response.
class SharedReader {
 public:
  // Throws std::system_error if the process has no descriptor to spare.
  explicit SharedReader(RingCall& call);

  // For a waiting thread. Returns true if this thread has the turn, and the call has a response.
  // The thread keeps the turn until Leave.
  bool AwaitAsWaiter(Deadline deadline);
  // Call this before acting on the response, and Skip after. It returns false if this thread has
  // given way meanwhile, and the response is then another thread's.
  bool Accept();
  void Skip();
  // As Leave, unless this thread is between Accept and Skip.
  static void GiveWay();
  // Gives up the turn that this thread has as a waiter, if any. The background thread reads
  // whatever is left.
  static void Leave();

  // For the background thread. Drops the response that it was last given, and blocks until there is
  // another or the call has ended. The thread has the turn until it calls this again.
  void AwaitInBackground();

 private:
  bool TakeTurn();
  bool HasTurn() const { return reader_ == std::this_thread::get_id(); }

  RingCall& call_;
  const UniqueFd wake_;  // An eventfd, for the background thread.
  std::atomic<std::thread::id> reader_;
  bool accepted_ = false;  // Only the thread that has the turn uses this.
};

}  // namespace weft::client
