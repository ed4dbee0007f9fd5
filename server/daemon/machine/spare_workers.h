#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/protocol/worker_channels.h"
#include "server/sandbox/worker_process.h"

namespace weft {

// A worker that has served no tenant.
struct FreshWorker {
  std::shared_ptr<const int> listing;  // Its pid, which SpareWorkers::Pids lists while this lives.
  std::unique_ptr<WorkerProcess> process;
  ChannelToWorker channel;
  absl::Time started;
};

// Starts every worker, and keeps a few ahead of need, since a CUDA context takes a second to make.
// It is thread-safe.
class SpareWorkers {
 public:
  // `on_taken` should have Tend called soon.
  SpareWorkers(std::vector<std::string> command, int wanted, absl::AnyInvocable<void()> on_taken);

  // Returns the oldest spare, or else a new worker.
  absl::StatusOr<FreshWorker> Take();
  // Reaps dead spares, and starts one if there are too few. Returns true if it should be called
  // again soon.
  bool Tend();

  std::vector<int> Pids() const;  // Of all workers, spare or not.
  std::string fault() const;      // Why workers can't start; empty if they can.

 private:
  absl::StatusOr<FreshWorker> Spawn();
  void ReapDead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::vector<std::string> command_;
  const size_t wanted_;
  absl::AnyInvocable<void()> on_taken_;

  mutable absl::Mutex mutex_;
  std::deque<FreshWorker> spares_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::weak_ptr<const int>> listed_ ABSL_GUARDED_BY(mutex_);
  int failures_ ABSL_GUARDED_BY(mutex_) = 0;  // In a row.
  std::string last_failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft
