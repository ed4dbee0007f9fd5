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
#include "server/daemon/engine/engine.h"
#include "server/daemon/engine/memory.h"
#include "server/daemon/engine/worker_connection.h"
#include "server/protocol/progress_word.h"

namespace weft {

// Where a plan's jobs run one after another: scratch memory here, executable graphs in the worker.
struct PlanInstance {
  PlanInstanceId id{};
  std::vector<std::shared_ptr<Allocation>> scratch;  // As PlannedJob::scratch lists it.
  IdVector<RegionId, SlabAddress> addresses;         // As the worker has them.
  std::weak_ptr<const void> addresses_of;            // Whose stored instances those are.
  std::weak_ptr<Allocation> progress;                // Its in-flight jobs hold it.
  uint32_t commits = ProgressWord::kFirstCount;      // Once they are all over.
  Ticket last{};
  uint32_t jobs = 0;
  bool broken = false;   // It takes no more jobs, and goes with its last.
  bool lingers = false;  // When it goes here, the worker keeps it until somebody else drops it.
};

struct PlanSet;

struct CachedPlan {
  PlanId id{};
  PlannedJob planned;
  std::shared_ptr<PlanSet> plan_set;  // None for a plan of fetches.
  IdVector<PieceId, EntryState> entry;
  IdVector<PieceId, EntryState> exit;  // Of its first job.
  std::vector<RegionId> transfers;     // As its plan set lists them.
  std::optional<RegionId> marker;      // See MarkTasks.
  std::vector<uint64_t> device_bytes;  // What it needs on each device,
  std::vector<uint64_t> budgets;       // and what it could have had.
  absl::Time used_at;
  uint64_t launches = 0;
  uint64_t size = 0;       // About how many bytes it takes.
  bool may_stall = false;  // It awaits, emits or saves, so a client or a disk can hold it up.
  bool sent = false;       // To this worker.
  uint64_t last_used = 0;
  std::list<PlanInstance> plan_instances;
  Charge charge;

  // Whether it fits, and was not cramped by much smaller ones.
  bool Suits(std::span<const uint64_t> new_budgets) const;
  // Whether it is right for these states, and placed for them.
  bool Serves(const IdVector<PieceId, PieceState>& states,
              const IdVector<PieceId, EntryState>& known) const;
};

// How often each event is signalled, at most.
using SignalCounts = absl::flat_hash_map<std::string, uint64_t>;

uint64_t BytesOf(const EmitTask& emit, const Graph& graph);

// The plans of one graph used in one way.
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
  std::vector<uint64_t> transfer_offsets;
  std::vector<Transfer> transfers;
  std::vector<bool> written_arrays;
  std::optional<ModuleSizes> modules;  // The auditor's: their variables' bytes, by file.

  SignalCounts signals;
  absl::flat_hash_set<std::string> awaited_events;
  uint64_t largest_emit_bytes = 0;
  std::vector<std::weak_ptr<CachedPlan>> plans;
  Charge charge;
};

// Bounded in number and size. It compares whole keys.
class PlanCache {
 public:
  struct PlanInstanceRef {
    CachedPlan* plan = nullptr;
    PlanInstance* plan_instance = nullptr;

    bool idle() const { return plan_instance->jobs == 0; }
  };
  struct ScratchBytes {
    uint64_t movable = 0;   // Of plan instances that can be retired,
    uint64_t retiring = 0;  // and of those that go with their last job.
  };

  PlanCache(WorkerConnection& worker, size_t device_count, const Usage& usage)
      : worker_(worker), device_count_(device_count), usage_(usage) {}

  // What a run of a graph on so many stored pieces takes until it is forgotten. The rest of a
  // job that `has_run` is never refused.
  absl::StatusOr<Charge> ChargeForRun(uint64_t pieces, bool has_run) const;

  std::shared_ptr<PlanSet> PlanSetFor(std::shared_ptr<const Program> program, JobShape shape);

  // Nothing if none serves.
  static std::shared_ptr<CachedPlan> Find(const PlanSet& plan_set,
                                          const IdVector<PieceId, PieceState>& states,
                                          const IdVector<PieceId, EntryState>& entry,
                                          std::span<const uint64_t> budgets);
  std::shared_ptr<CachedPlan> Add(const std::shared_ptr<PlanSet>& plan_set, PlannedJob planned,
                                  IdVector<PieceId, EntryState> entry,
                                  std::vector<uint64_t> budgets);
  std::shared_ptr<CachedPlan> ForFetches(std::span<const Fetch> fetches, JobStats& stats);

  // Sends it to the worker if need be, and counts it as used.
  void Use(CachedPlan& plan);
  PlanInstance& AddPlanInstance(CachedPlan& plan, std::vector<std::shared_ptr<Allocation>> scratch);
  void DropPlanInstance(CachedPlan& plan, const PlanInstance& plan_instance);
  // Of the plan instances with scratch memory at the place that no client can hold up: the idle one
  // that was used longest ago, or else a busy one.
  std::optional<PlanInstanceRef> ColdestPlanInstance(Place place, PlanInstanceId spared);
  void RetirePlanInstance(PlanInstanceRef plan_instance);
  ScratchBytes Scratch(Place place, PlanInstanceId spared = {}) const;
  void ForgetWorker();
  // Until ForgetWorker it keeps half as many plans as it has now. False if it has too few for that.
  bool Halve();
  void ForgetIdle() { Shrink(/*max_plans=*/0); }

 private:
  static constexpr size_t kMaxPlans = 256;

  using FetchKey = std::vector<std::tuple<Place, Place, uint64_t>>;

  std::shared_ptr<CachedPlan> Insert(PlannedJob planned);
  void Shrink(size_t max_plans);

  WorkerConnection& worker_;
  const size_t device_count_;
  const Usage& usage_;
  absl::flat_hash_map<std::pair<const Program*, JobShape>, std::weak_ptr<PlanSet>> plan_sets_;
  absl::flat_hash_map<FetchKey, std::weak_ptr<CachedPlan>> fetch_plans_;
  std::vector<std::shared_ptr<CachedPlan>> plans_;
  size_t max_plans_ = kMaxPlans;
  size_t plan_sets_after_sweep_ = 0;
  uint64_t clock_ = 0;  // Also gives ids.
};

}  // namespace weft
