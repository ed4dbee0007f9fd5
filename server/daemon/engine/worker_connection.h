#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/daemon/engine/event_loop.h"
#include "server/daemon/engine/memory.h"
#include "server/protocol/worker.h"

namespace weft {

class SchedulerClient;
class SpareWorkers;

// A tenant's worker process, and its successors.
class WorkerConnection {
 public:
  struct Listener {
    absl::AnyInvocable<void(FromWorker&)> on_message;
    // Comes after the worker's last message, once nothing of it can still be running. The cause is
    // ABORTED, unless Kill was given another.
    absl::AnyInvocable<void(const absl::Status& cause)> on_death;
  };

  WorkerConnection(EventLoop& loop, SpareWorkers& spares, SchedulerClient& scheduler_client,
                   std::filesystem::path cache_directory, Listener listener);
  ~WorkerConnection();

  // Takes a worker unless there is one.
  absl::Status Ensure();
  // Ends the worker; on_death follows, with this cause.
  void Kill(absl::Status cause);
  // Likewise, after a grace of 5 s, unless the handle is dropped first. A worker that is loading a
  // job's code gets up to a minute, unless that job is the `culprit`.
  EventLoop::Handle KillSoon(absl::Status cause, std::optional<Ticket> culprit = std::nullopt);
  // Likewise for a worker with no job, which is not counted as a death, and is not replaced.
  void Retire();
  // It is of no more use, but on_death is yet to come.
  bool is_ending() const;

  // These do nothing without a worker. Messages leave together, when the loop next comes round.
  void Send(const ToWorker& message);
  // Sends the allocation's slab, unless the worker has it.
  SlabAddress Share(const Allocation& allocation);
  // Lets the worker read these files, and changes each path to the one by which it can.
  void Admit(IdVector<KernelId, KernelCode>& code);
  // Lets the worker send values of this size.
  void AllowEmits(uint64_t bytes);

  // Keeps the slab until the worker has let go of it.
  void DropSlab(ClosedSlab slab);
  uint64_t DroppingBytes(Place place) const;
  // Somebody waits for those slabs, so a worker that doesn't let go of them soon is ended.
  void InsistOnDrops();

  int pid() const;
  uint64_t deaths() const { return deaths_; }

 private:
  struct Worker;
  struct Grace;

  void CountDown(Grace& grace);
  void OnDropped(SlabId slab);
  bool Poll(const absl::Status& socket);
  void Hear(FromWorker& message);
  void Lose(const absl::Status& why);
  void Flush();
  void Bury();

  EventLoop& loop_;
  SpareWorkers& spares_;
  SchedulerClient& scheduler_client_;
  const std::filesystem::path cache_directory_;
  Listener listener_;
  std::shared_ptr<Worker> worker_;
  uint64_t deaths_ = 0;
};

}  // namespace weft
