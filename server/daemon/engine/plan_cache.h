#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/plan/planner.h"
#include "server/daemon/engine/memory.h"
#include "server/daemon/engine/requests.h"
#include "server/daemon/engine/worker_supervisor.h"
#include "server/protocol/progress_word.h"

namespace weft {

// One copy of a plan's working state: scratch memory here, and executable graphs in the worker. Its
// jobs run one after another, while different instances of a plan overlap.
struct PlanInstance {
  PlanInstanceId id{};
  std::vector<std::shared_ptr<Allocation>> scratch;  // As PlannedJob::scratch lists it.
  IdVector<RegionId, SlabAddress> addresses;         // The addresses that the worker last got.
  std::weak_ptr<const void> addresses_of;            // The claim whose data those are.
  std::weak_ptr<Allocation> progress;                // Its unfinished jobs own this.
  uint32_t commits = ProgressWord::kFirstCount;      // The count once they have all finished.
  Ticket last{};
  uint32_t jobs = 0;
  bool retiring = false;  // It takes no more jobs, and is dropped after its last.
  bool lingers = false;   // The worker keeps it, for its modules' sake, until told otherwise.
};

struct PlanSet;
struct Contest;

struct CachedPlan {
  PlanId id{};
  PlannedJob planned;
  std::shared_ptr<PlanSet> plan_set;  // None for a plan of fetches.
  IdVector<PieceId, EntryState> entry;
  IdVector<PieceId, EntryState> exit;  // The states that its first job left.
  std::vector<RegionId> transfers;     // One for each of PlanSet::transfers.
  std::optional<RegionId> marker;      // See MarkTasks.
  std::vector<uint64_t> device_bytes;  // What it needs on each device.
  std::vector<uint64_t> budgets;       // What it was allowed on each device.
  PlaceSet devices;                    // Those that it uses.
  absl::Time used_at;
  uint64_t launches = 0;
  uint64_t size = 0;       // About how many bytes it takes.
  bool may_stall = false;  // It awaits, emits or saves, so a client or a disk can hold it up.
  bool sent = false;       // True if the present worker has it.
  uint64_t last_used = 0;
  std::list<PlanInstance> plan_instances;
  Charge charge;

  // A plain plan owns the contest among its specialised forms, each of which has code of its own.
  std::shared_ptr<Contest> contest;
  std::weak_ptr<CachedPlan> plain;
  CompiledGraph specialised;
  bool is_superseded = false;  // Another of those plans is to run the next job.

  // True if the plan fits these budgets, and wasn't made for much smaller ones.
  bool Suits(std::span<const uint64_t> new_budgets) const;
  // True if the plan keeps to these devices, and wouldn't gain from any others among them.
  bool Suits(PlaceSet open_devices) const;
  // True if the plan is correct for these states, and its placement suits them.
  bool Serves(const IdVector<PieceId, PieceState>& states,
              const IdVector<PieceId, EntryState>& known) const;
};

// How often each event is signalled, at most.
using SignalCounts = absl::flat_hash_map<std::string, uint64_t>;

uint64_t BytesOf(const EmitTask& emit, const Graph& graph);

// The cache's entry for one program and shape: what follows from them alone, and their plans. There
// are several plans if the data's states or the budgets have differed.
struct PlanSet {
  // An input or an output that has bytes.
  struct Transfer {
    const Layout* layout = nullptr;
    bool output = false;
    uint32_t index = 0;        // Among the shape's inputs, or its outputs.
    uint32_t first_piece = 0;  // In transfer_offsets.
    uint64_t bytes = 0;        // With the padding between its pieces.
  };
  using ModuleSizes = absl::flat_hash_map<std::string, uint64_t>;

  std::shared_ptr<const Program> program;
  JobShape shape;
  bool placement_is_open = false;
  PlaceSet named_devices;
  bool has_module_variables = false;
  std::vector<uint64_t> transfer_offsets;
  std::vector<Transfer> transfers;
  std::vector<bool> written_arrays;
  // The bytes of the modules' variables, by file. Auditor fills it.
  std::optional<ModuleSizes> modules;

  SignalCounts signals;
  absl::flat_hash_set<std::string> awaited_events;
  uint64_t largest_emit_bytes = 0;
  std::vector<std::weak_ptr<CachedPlan>> plans;
  Charge charge;
};

// Keeps plans and their instances for later jobs, and keeps the worker's copies in step. It is
// bounded in number and size, and drops the least recently used plan first.
class PlanCache {
 public:
  struct PlanInstanceRef {
    CachedPlan* plan = nullptr;
    PlanInstance* instance = nullptr;

    bool idle() const { return instance->jobs == 0; }
  };
  struct ScratchBytes {
    uint64_t movable = 0;   // In instances that can be retired.
    uint64_t retiring = 0;  // In instances that are dropped after their last job.
  };

  PlanCache(WorkerSupervisor& worker, size_t device_count, const Usage& usage)
      : worker_(worker), device_count_(device_count), usage_(usage) {}

  // Charges for a PreparedRun of so many pieces. The rest of a job that `has_run` is never refused.
  absl::StatusOr<Charge> ChargeForRun(uint64_t pieces, bool has_run) const;

  std::shared_ptr<PlanSet> PlanSetFor(std::shared_ptr<const Program> program, JobShape shape);

  // Returns null if no cached plan serves.
  static std::shared_ptr<CachedPlan> Find(const PlanSet& plan_set,
                                          const IdVector<PieceId, PieceState>& states,
                                          const IdVector<PieceId, EntryState>& entry,
                                          std::span<const uint64_t> budgets, PlaceSet open_devices);
  std::shared_ptr<CachedPlan> Add(const std::shared_ptr<PlanSet>& plan_set, PlannedJob planned,
                                  IdVector<PieceId, EntryState> entry,
                                  std::vector<uint64_t> budgets);
  // Find never returns such a plan.
  std::shared_ptr<CachedPlan> AddSpecialised(const std::shared_ptr<CachedPlan>& plain,
                                             PlannedJob planned, CompiledGraph compiled);
  // Drops the plan as soon as nothing holds it.
  void Discard(std::shared_ptr<CachedPlan> plan);
  std::shared_ptr<CachedPlan> ForFetches(std::span<const Fetch> fetches, JobStats& stats);

  // Marks the plan as used, and sends it to the worker unless it is there.
  void Use(CachedPlan& plan);
  PlanInstance& AddPlanInstance(CachedPlan& plan, std::vector<std::shared_ptr<Allocation>> scratch);
  void DropPlanInstance(CachedPlan& plan, const PlanInstance& plan_instance);
  // Chooses among the instances that have scratch memory at the place, and that no client can hold
  // up: the least recently used idle one, or else a busy one.
  std::optional<PlanInstanceRef> ColdestPlanInstance(Place place, PlanInstanceId spared);
  void RetirePlanInstance(PlanInstanceRef plan_instance);
  ScratchBytes Scratch(Place place, PlanInstanceId spared = {}) const;
  void ForgetWorker();
  // Halves the number of plans until ForgetWorker. Returns false if there are too few for that.
  bool Halve();
  void ForgetIdle() { Shrink(/*max_plans=*/0); }

 private:
  static constexpr size_t kMaxPlans = 256;

  using FetchKey = std::vector<std::tuple<Place, Place, uint64_t>>;

  std::shared_ptr<CachedPlan> Insert(PlannedJob planned);
  void Shrink(size_t max_plans);

  WorkerSupervisor& worker_;
  const size_t device_count_;
  const Usage& usage_;
  absl::flat_hash_map<std::pair<const Program*, JobShape>, std::weak_ptr<PlanSet>> plan_sets_;
  absl::flat_hash_map<FetchKey, std::weak_ptr<CachedPlan>> fetch_plans_;
  std::vector<std::shared_ptr<CachedPlan>> plans_;
  size_t max_plans_ = kMaxPlans;
  size_t plan_sets_after_sweep_ = 0;
  uint64_t clock_ = 0;  // It also gives the ids.
};

}  // namespace weft
