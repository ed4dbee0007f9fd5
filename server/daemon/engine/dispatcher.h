#pragma once

#include <span>

#include "server/daemon/engine/auditor.h"
#include "server/daemon/engine/device_chooser.h"
#include "server/daemon/engine/loader.h"
#include "server/daemon/engine/reservation.h"
#include "server/daemon/engine/tuner.h"
#include "server/daemon/machine/machine.h"

namespace weft {

// Takes a job from the queue to the worker: finds its plan, reserves its memory, and sends it.
class Dispatcher {
 public:
  Dispatcher(DeferredWork& deferred_work, const Machine& machine, Memory& memory,
             DataStore& data_store, WorkerSupervisor& worker, PlanCache& plans,
             InFlightJobs& in_flight, Evictor& evictor, Auditor& auditor, Loader& loader,
             Tuner& tuner, DeviceChooser& chooser)
      : deferred_work_(deferred_work),
        machine_(machine),
        memory_(memory),
        data_store_(data_store),
        worker_(worker),
        plans_(plans),
        in_flight_(in_flight),
        evictor_(evictor),
        auditor_(auditor),
        loader_(loader),
        tuner_(tuner),
        chooser_(chooser) {}

  // True if the worker has so much to do that no further job should be tried.
  bool IsFull() const;
  // Returns false if the job has to wait. An error means that the job is refused.
  absl::StatusOr<bool> Dispatch(const std::shared_ptr<Job>& job);
  // The plan of the job's first run, with notes on what specialising would do to later ones.
  absl::StatusOr<PlannedJob> Explain(const PreparedRun& run, PlaceSet devices);

 private:
  // Plans for the data's present state, within `caps` on each device. It doesn't use the cache.
  absl::StatusOr<PlannedJob> PlanAfresh(const PreparedRun& run, PlaceSet open_devices, bool trace,
                                        std::span<const uint64_t> caps = {},
                                        std::optional<Tuning> tuning = std::nullopt);
  absl::StatusOr<bool> DispatchAgain(InFlightJob&& sent);
  absl::StatusOr<bool> DispatchAfresh(const std::shared_ptr<Job>& job);
  bool MayStart(const std::shared_ptr<Job>& job, const CachedPlan& plan);
  absl::StatusOr<std::shared_ptr<CachedPlan>> PlanFor(Job& job, PlaceSet open_devices);
  absl::StatusOr<std::shared_ptr<CachedPlan>> PlanForTransfer(const PreparedRun& run,
                                                              PlaceSet open_devices);
  absl::StatusOr<bool> MakeRoom(Job& job, const CachedPlan& plan, const Reservation& reservation,
                                const absl::Status& refusal);
  void AskForLess(Job& job, const CachedPlan& plan, const Shortfall& shortfall);

  void ClaimData(InFlightJob& sent, const std::vector<DataUse>& uses);
  void Launch(InFlightJob&& sent, std::span<const Allocation* const> fetch_sources = {});

  DeferredWork& deferred_work_;
  const Machine& machine_;
  Memory& memory_;
  DataStore& data_store_;
  WorkerSupervisor& worker_;
  PlanCache& plans_;
  InFlightJobs& in_flight_;
  Evictor& evictor_;
  Auditor& auditor_;
  Loader& loader_;
  Tuner& tuner_;
  DeviceChooser& chooser_;
};

}  // namespace weft
