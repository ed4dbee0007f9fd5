#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "server/tenant/catalogue.h"
#include "server/tenant/flights.h"
#include "server/tenant/job.h"
#include "server/tenant/plan_cache.h"
#include "server/tenant/worker_link.h"

namespace weft {

// Takes a job from the queue to the worker: finds its plan, its lane and its memory.
class Dispatcher {
 public:
  Dispatcher(Memory& memory, Catalogue& catalogue, PlanCache& plans, WorkerLink& worker,
             Flights& flights)
      : memory_(memory), catalogue_(catalogue), plans_(plans), worker_(worker), flights_(flights) {}

  // Whether the worker has enough to do that no job should be tried.
  bool IsFull() const;
  // False if the job has to wait for something to finish. An error refuses it.
  absl::StatusOr<bool> Dispatch(const std::shared_ptr<Job>& job);

  void DropEmptySlabs();
  // Memory is on its way back to a device, so a job that found none may find some in a moment.
  bool IsReleasing() const { return absl::Now() < releasing_until_; }

 private:
  class Room;

  absl::StatusOr<bool> DispatchAgain(Flight flight);
  absl::StatusOr<bool> DispatchAfresh(const std::shared_ptr<Job>& job);
  absl::StatusOr<std::shared_ptr<CachedPlan>> PlanFor(Job& job);
  bool MustWaitFor(const std::vector<Ticket>& tickets) const;
  bool MustWaitForOwnData(const PreparedRun& run, const CachedPlan& plan) const;

  absl::Status AllocateInstances(const PreparedRun& run, const CachedPlan& plan, Room& room);
  absl::Status Equip(Flight& flight, Room& room);
  absl::StatusOr<Lane*> ChooseLane(CachedPlan& plan, const std::vector<Ticket>& after, Room& room);
  Flight FetchFlight(const std::shared_ptr<Job>& job, std::vector<Fetch> fetches,
                     std::vector<DataUse>& uses);
  void ClaimData(Flight& flight, const std::vector<DataUse>& uses);
  void Launch(Flight flight);

  Memory& memory_;
  Catalogue& catalogue_;
  PlanCache& plans_;
  WorkerLink& worker_;
  Flights& flights_;
  uint64_t clock_ = 0;
  absl::Time releasing_until_ = absl::InfinitePast();
};

}  // namespace weft
