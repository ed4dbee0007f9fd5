#pragma once

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/protocol/worker.h"

namespace weft {

// One worker, as its engine sees it. It is a process, except in the engine's tests. All calls and
// callbacks are on the engine's thread, and destroying the worker ends it without a callback.
class Worker {
 public:
  struct Listener {
    absl::AnyInvocable<void(FromWorker&)> on_message;
    // No more messages will come, and the worker must be killed. The cause is OK if it isn't known.
    absl::AnyInvocable<void(absl::Status cause)> on_lost;
    // Nothing of the worker is running any more. This callback may destroy it.
    absl::AnyInvocable<void(std::string how) &&> on_exit;
  };

  virtual ~Worker() = default;

  // Queues a message, with a descriptor if `fd` isn't -1. It leaves when the loop next comes round.
  virtual void Send(const ToWorker& message, int fd) = 0;
  // Lets the worker read a plan's files and send its emits. Each path becomes the one by which the
  // worker can read the file.
  virtual void Admit(IdVector<KernelId, KernelCode>& code, uint64_t largest_emit_bytes) = 0;
  // on_exit follows, after the messages that the worker had already sent.
  virtual void Kill() = 0;
  virtual int pid() const = 0;
};

using StartWorker = absl::AnyInvocable<absl::StatusOr<std::shared_ptr<Worker>>(Worker::Listener)>;

}  // namespace weft
