#pragma once

#include "absl/status/statusor.h"
#include "server/daemon/engine/in_flight_jobs.h"
#include "server/daemon/machine/machine.h"
#include "server/daemon/machine/turns.h"

namespace weft {

// Decides which devices a job's unplaced tasks may go to, from where its data is and from all
// tenants' load. The planner then places each task among those.
class DeviceChooser {
 public:
  DeviceChooser(const Machine& machine, const TenantPolicy& policy, SchedulerClient& scheduler,
                const InFlightJobs& in_flight)
      : machine_(machine), policy_(policy), scheduler_(scheduler), in_flight_(in_flight) {}

  // The devices that the tenant may use, among those that a run `wants`. Empty wants all.
  PlaceSet Allowed(PlaceSet wants = {}) const;
  // Refuses a run that names a device which it may not use. A run that `comes_after` one of its
  // tenant's jobs would wait for that job anywhere, so its tenant's own load doesn't count.
  absl::StatusOr<PlaceSet> Choose(const PreparedRun& run, PlaceSet wants, bool comes_after) const;
  // Tells other tenants' choosers of work that is on its way.
  void Announce(PlaceSet devices);
  // Whether a job may take the plan of the last one like it, with no new choice.
  bool MayRepeat(const Job& job, const CachedPlan& plan) const;

 private:
  bool HasChoice() const { return machine_.devices().size() > 1; }
  std::vector<double> WaitMicroseconds(bool comes_after) const;

  const Machine& machine_;
  const TenantPolicy& policy_;
  SchedulerClient& scheduler_;
  const InFlightJobs& in_flight_;
};

// Where the job's stored data is valid, if that is one of these devices. Otherwise the first.
Place LikeliestOf(PlaceSet devices, const PreparedRun& run);

}  // namespace weft
