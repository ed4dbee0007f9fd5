#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/daemon/engine/evictor.h"

namespace weft {

// Charges a tenant's device quota for the memory that its code takes without asking Weft. The
// variables of modules are known from their files, before anything is loaded. The rest, such as
// stacks, heaps and a capture's own allocations, is measured by the device manager.
class Auditor {
 public:
  Auditor(DeferredWork& deferred_work, Memory& memory, WorkerSupervisor& worker, PlanCache& plans,
          const InFlightJobs& in_flight, Evictor& evictor)
      : deferred_work_(deferred_work),
        memory_(memory),
        worker_(worker),
        plans_(plans),
        in_flight_(in_flight),
        evictor_(evictor) {}

  void OnQuotaChange();
  // Charges for the modules of a job's program. Returns false if the job has to wait for a new
  // worker, which won't have the modules of earlier jobs loaded.
  absl::StatusOr<bool> Admit(PlanSet& plan_set);
  // Returns true if a new worker would leave more room for the job, and has the old one retired.
  bool ShedOtherModules(const PlanSet& plan_set);
  // Call this whenever the worker is given a job.
  void AuditSoon();
  void ForgetWorker();

 private:
  void Audit();
  bool ShedPlans(uint64_t worker_bytes);
  void Charge();
  absl::Status Excess(uint64_t bytes, std::string_view what) const;

  DeferredWork& deferred_work_;
  Memory& memory_;
  WorkerSupervisor& worker_;
  PlanCache& plans_;
  const InFlightJobs& in_flight_;
  Evictor& evictor_;
  std::optional<uint64_t> quota_;
  absl::flat_hash_map<std::string, uint64_t> loaded_;  // The variables' bytes, by file.
  uint64_t loaded_bytes_ = 0;
  std::vector<uint64_t> seen_bytes_;  // By device.
  uint64_t shed_at_bytes_ = 0;
  bool audit_is_due_ = false;
  EventLoop::Handle timer_;
};

}  // namespace weft
