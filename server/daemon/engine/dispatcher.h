#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/daemon/engine/auditor.h"
#include "server/daemon/engine/evictor.h"
#include "server/daemon/engine/job.h"
#include "server/daemon/engine/loader.h"
#include "server/daemon/engine/parts.h"
#include "server/daemon/engine/reservation.h"

namespace weft {

// Takes a job from the queue to the worker: finds its plan, its plan instance and its memory.
class Dispatcher : private EngineParts {
 public:
  Dispatcher(const EngineParts& parts, Evictor& evictor, Auditor& auditor, Loader& loader)
      : EngineParts(parts), evictor_(evictor), auditor_(auditor), loader_(loader) {}

  // Whether the worker has enough to do that no job should be tried.
  bool IsFull() const;
  // False if the job has to wait for something to finish. An error refuses it.
  absl::StatusOr<bool> Dispatch(const std::shared_ptr<Job>& job);

  absl::StatusOr<PlannedJob> PlanAfresh(const PreparedRun& run, bool trace,
                                        std::span<const uint64_t> caps = {});

 private:
  absl::StatusOr<bool> DispatchAgain(InFlightJob&& sent);
  absl::StatusOr<bool> DispatchAfresh(const std::shared_ptr<Job>& job);
  bool MayStart(const std::shared_ptr<Job>& job, const CachedPlan& plan);
  absl::StatusOr<std::shared_ptr<CachedPlan>> PlanFor(Job& job);
  absl::StatusOr<std::shared_ptr<CachedPlan>> PlanForTransfer(const PreparedRun& run);
  absl::StatusOr<bool> MakeRoom(Job& job, const CachedPlan& plan, const Reservation& reservation,
                                const absl::Status& refusal);
  void AskForLess(Job& job, const CachedPlan& plan, const Lack& lack);

  void ClaimData(InFlightJob& sent, const std::vector<DataUse>& uses);
  void Launch(InFlightJob&& sent, std::span<const Allocation* const> fetch_sources = {});

  Evictor& evictor_;
  Auditor& auditor_;
  Loader& loader_;
};

}  // namespace weft
