#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/daemon/engine/evictor.h"
#include "server/daemon/engine/parts.h"

namespace weft {

// Charges a tenant that has a quota on device memory for what its code takes by itself. Modules'
// variables are known from their files, before anything is loaded. The rest, such as stacks, heaps
// and a capture's own allocations, is what the device manager sees the worker take.
class Auditor : private EngineParts {
 public:
  Auditor(const EngineParts& parts, Evictor& evictor) : EngineParts(parts), evictor_(evictor) {}

  void OnQuotaChange();
  // False if the job has to wait for a new worker, without the modules of earlier jobs.
  absl::StatusOr<bool> Admit(PlanSet& plan_set);
  // Whether a new worker would leave more room for the job. If so, one will come.
  bool ShedOtherModules(const PlanSet& plan_set);
  // For when the worker is given a job.
  void AuditSoon();
  void ForgetWorker();

 private:
  void Audit();
  bool ShedPlans(uint64_t worker_bytes);
  void Charge();
  absl::Status Excess(uint64_t bytes, std::string_view what) const;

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
