#pragma once

#include <memory>
#include <optional>

#include "server/daemon/engine/event_loop.h"
#include "server/daemon/engine/memory.h"
#include "server/daemon/engine/worker.h"

namespace weft {

// Keeps a tenant supplied with a worker: it starts one on demand, tracks which slabs the worker
// has mapped, ends one that misbehaves, and replaces one that dies.
class WorkerSupervisor {
 public:
  struct Listener {
    absl::AnyInvocable<void(FromWorker&)> on_message;
    // This follows the worker's last message, once nothing of it can still be running. The cause is
    // ABORTED, unless Kill was given another.
    absl::AnyInvocable<void(const absl::Status& cause)> on_death;
  };

  WorkerSupervisor(EventLoop& loop, StartWorker start, Listener listener);
  ~WorkerSupervisor();

  // Starts a worker if there is none.
  absl::Status Ensure();
  // Ends the worker. on_death follows, with this cause.
  void Kill(absl::Status cause);
  // Kills the worker in 5 s, unless the handle is dropped first. A worker that is loading a job's
  // code gets up to a minute, unless that job is the `culprit`.
  EventLoop::Handle KillSoon(absl::Status cause, std::optional<Ticket> culprit = std::nullopt);
  // Ends a worker that has no job. That doesn't count as a death, and no new worker is started.
  void Retire();
  // True between Kill and on_death.
  bool is_ending() const;

  // The calls from here on do nothing if there is no worker. The first two are as Worker's.
  void Send(const ToWorker& message);
  void Admit(IdVector<KernelId, KernelCode>& code, uint64_t largest_emit_bytes);
  // Sends the allocation's slab, unless the worker already has it.
  SlabAddress Share(const Allocation& allocation);
  // Asks the worker to unmap the slab, and keeps the slab until it has.
  void DropSlab(ClosedSlab slab);
  uint64_t DroppingBytes(Place place) const;
  // Ends the worker unless it unmaps those slabs soon. Call this when somebody waits for them.
  void InsistOnDrops();

  int pid() const;
  uint64_t deaths() const { return deaths_; }

 private:
  struct Current;
  struct Grace;

  void CountDown(Grace& grace);
  void OnDropped(SlabId slab);
  void Hear(FromWorker& message);
  void OnExit(const std::string& how);

  EventLoop& loop_;
  StartWorker start_;
  Listener listener_;
  std::unique_ptr<Current> current_;
  uint64_t deaths_ = 0;
};

}  // namespace weft
