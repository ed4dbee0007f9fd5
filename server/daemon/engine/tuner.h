#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/daemon/engine/deferred_work.h"
#include "server/daemon/engine/forms.h"
#include "server/daemon/engine/in_flight_jobs.h"
#include "server/daemon/machine/machine.h"

namespace weft {

// A plain plan and its specialised forms, which take turns at real jobs until one is known to be
// the fastest.
struct Contest {
  enum class Phase : uint8_t { kWaiting, kBuilding, kTiming, kSettled };
  struct Entrant {
    std::shared_ptr<CachedPlan> plan;  // Null for the plain plan, which comes first.
    FormRecipe recipe;
    absl::Duration best = absl::InfiniteDuration();
    int runs = 0;
    int samples = 0;  // The runs that were timed.
  };

  Phase phase = Phase::kWaiting;
  std::vector<Entrant> entrants{1};
  size_t current = 0;
  bool jobs_wait = false;  // No job runs until the forms are built.
  // The compile cache keeps the winner under both of these.
  std::string key;
  std::string outline;
};

// Builds specialised plans in the background, and chooses the plan of each job.
class Tuner {
 public:
  Tuner(DeferredWork& deferred_work, const Machine& machine, Compiler* compiler,
        const TenantPolicy& policy, Memory& memory, PlanCache& plans)
      : deferred_work_(deferred_work),
        machine_(machine),
        compiler_(compiler),
        policy_(policy),
        memory_(memory),
        plans_(plans) {}

  // The likeliest to win comes first. There are none if such plans aren't specialised.
  std::vector<Tuning> TuningsFor(const PlanSet& plan_set) const;
  // Returns the plain plan or one of its forms, or null if the job has to wait for one.
  std::shared_ptr<CachedPlan> Choose(const std::shared_ptr<CachedPlan>& plain, const Job& job);
  // See InFlightJobs::Listener.
  bool OnFinished(InFlightJob& sent, const from_worker::Finished& finished);

 private:
  void Begin(const std::shared_ptr<CachedPlan>& plain);
  FormOrder OrderFor(const CachedPlan& plain) const;
  void Build(const std::shared_ptr<CachedPlan>& plain);
  void Enter(const std::shared_ptr<CachedPlan>& plain, BuiltForms& built);
  void Advance(CachedPlan& plain);
  void Remember(const Contest& contest, const FormRecipe& winner);
  static void MakeCurrent(CachedPlan& plain, size_t entrant);
  void Settle(CachedPlan& plain, size_t winner);

  DeferredWork& deferred_work_;
  const Machine& machine_;
  Compiler* const compiler_;
  const TenantPolicy& policy_;
  Memory& memory_;
  PlanCache& plans_;
  bool is_building_ = false;  // One build at a time leaves threads for the tenant's new graphs.
  absl::Time last_finish_;
};

}  // namespace weft
