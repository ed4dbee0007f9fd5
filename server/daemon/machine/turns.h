// Gives tenants' workers turns on each of the machine's devices, by core/schedule/fair_share.h and
// weftd's own clock. One thread does it, and talks to the workers itself, so no tenant's loop can
// delay it.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "core/graph/place_set.h"
#include "core/schedule/fair_share.h"
#include "server/daemon/config/policy.h"

namespace weft {

class Arbiter;

// Starts that thread, which ends with the last reference.
absl::StatusOr<std::shared_ptr<Arbiter>> StartArbiter(size_t devices);

// One tenant's place in each device's fair-share scheduler. Any thread may use it.
class SchedulerClient {
 public:
  // For to_worker::TakePage and to_worker::TakeBell, which go in front of the first Start.
  struct Descriptors {
    UniqueFd page;
    UniqueFd bell;
    uint32_t devices = 0;
  };

  SchedulerClient(std::shared_ptr<Arbiter> arbiter, const TenantPolicy& policy);
  SchedulerClient(const SchedulerClient&) = delete;
  SchedulerClient& operator=(const SchedulerClient&) = delete;
  ~SchedulerClient();

  void SetPolicy(const TenantPolicy& policy);
  // Admits a worker in place of any earlier one. The worker leaves when the last copy of its bell
  // is closed.
  absl::StatusOr<Descriptors> Admit();

  // For each device, the total over all of the tenant's workers. For time that nobody else wanted,
  // their own reports are believed.
  std::vector<double> DeviceSeconds() const;
  bool waits_for_turn() const;

  // For each device, how many other tenants have work there, or have just said that they will.
  std::vector<int> Rivals() const;
  void Announce(PlaceSet devices);

 private:
  std::shared_ptr<Arbiter> arbiter_;
  MemberId member_;
};

}  // namespace weft
