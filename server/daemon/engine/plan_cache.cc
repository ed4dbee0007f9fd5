#include "server/daemon/engine/plan_cache.h"

#include <algorithm>
#include <ranges>

#include "absl/time/clock.h"
#include "core/memory/range_allocator.h"
#include "core/plan/devices.h"
#include "core/plan/pieces.h"
#include "core/plan/placement.h"
#include "core/plan/steps.h"
#include "server/daemon/engine/blame.h"
#include "server/daemon/engine/transfers.h"
#include "server/daemon/machine/heap.h"

namespace weft {
namespace {

constexpr size_t kTasksWorthTrimming = 50'000;
constexpr size_t kFewestPlans = 16;
constexpr uint64_t kMaxPlanBytes = uint64_t{1} << 30;
// What the driver takes for the smallest CUDA graph.
constexpr uint64_t kGraphBytes = 112 << 10;

// What the worker takes for a plan's CUDA graphs.
uint64_t GraphBytes(const Plan& plan) {
  const uint64_t driven = std::ranges::count_if(
      plan.segments, [](const Segment& segment) { return segment.driver.has_value(); });
  const uint64_t graphs =
      driven + std::min<uint64_t>(plan.segments.size() - driven, kMaxUndrivenGraphs);
  return graphs * kGraphBytes;
}

uint64_t SizeOf(const PlannedJob& planned) {
  const Plan& plan = planned.plan;
  uint64_t size = sizeof(CachedPlan) + plan.buffers.size() * sizeof(Buffer) +
                  plan.regions.size() * (sizeof(Region) + sizeof(SlabAddress)) +
                  planned.instances.size() * (sizeof(StoredInstance) + 2 * sizeof(EntryState));
  for (const std::vector<StateChange>& phase : planned.phases) {
    size += phase.size() * sizeof(StateChange);
  }
  for (const Block& block : plan.blocks) {
    for (const Step& step : block.steps) {
      size += sizeof(Step) + step.after.size() * sizeof(StepId);
      if (const auto* launch = std::get_if<LaunchStep>(&step.action)) {
        size += launch->arguments.bytes.size() + launch->arguments.patches.size() * sizeof(Patch);
      }
    }
  }
  return size;
}

bool SameDevices(const IdVector<PieceId, EntryState>& a, const IdVector<PieceId, EntryState>& b) {
  return std::ranges::equal(a, b, {}, &EntryState::devices, &EntryState::devices);
}

// Notes the signals, awaits and emits that the worker may report for these jobs.
void NoteReports(PlanSet& plan_set) {
  constexpr uint64_t kInALoop = uint64_t{1} << 62;
  const Graph& graph = plan_set.program->graph;
  for (uint32_t number = 0; number < graph.tasks.size(); ++number) {
    const auto& work = graph.tasks[TaskId{number}].work;
    if (const auto* signal = std::get_if<SignalTask>(&work)) {
      uint64_t& count = plan_set.signals[signal->event];
      count = std::ranges::binary_search(graph.body, TaskId{number}) ? count + 1 : kInALoop;
    } else if (const auto* await = std::get_if<AwaitTask>(&work)) {
      plan_set.awaited_events.insert(await->event);
    } else if (const auto* emit = std::get_if<EmitTask>(&work)) {
      plan_set.largest_emit_bytes = std::max(plan_set.largest_emit_bytes, BytesOf(*emit, graph));
    }
  }
}

void ListTransfers(PlanSet& plan_set) {
  const std::vector<uint64_t>& offsets = plan_set.transfer_offsets;
  uint32_t piece = 0;
  for (const bool output : {false, true}) {
    const std::vector<VariableId>& variables =
        output ? plan_set.shape.outputs : plan_set.shape.inputs;
    for (uint32_t index = 0; index < variables.size(); ++index) {
      const Layout& layout = plan_set.program->graph.variables[variables[index]].layout;
      const uint32_t first = std::exchange(piece, piece + layout.PieceCount());
      if (layout.bytes() == 0) continue;
      const uint64_t bytes =
          offsets[piece - 1] - offsets[first] + layout.PieceBytes(piece - 1 - first);
      plan_set.transfers.push_back({&layout, output, index, first, bytes});
    }
  }
}

uint64_t ScratchAt(const CachedPlan& plan, Place place) {
  for (const RegionId id : plan.planned.scratch) {
    const Region& region = plan.planned.plan.regions[id];
    if (region.place == place) return RoundUp(region.bytes, kBufferAlignment);
  }
  return 0;
}

bool CanRetire(const CachedPlan& plan, const PlanInstance& instance, PlanInstanceId spared) {
  return instance.id != spared && !instance.retiring && (instance.jobs == 0 || !plan.may_stall);
}

}  // namespace

uint64_t BytesOf(const EmitTask& emit, const Graph& graph) {
  return ElementCount(emit.value.box.extents) *
         graph.variables[emit.value.variable].layout.type.bytes();
}

bool CachedPlan::Suits(std::span<const uint64_t> new_budgets) const {
  for (size_t index = 0; index < budgets.size(); ++index) {
    const bool cramped = device_bytes[index] > budgets[index] / 2 &&
                         new_budgets[index] > budgets[index] + budgets[index] / 4;
    if (cramped || device_bytes[index] > new_budgets[index]) return false;
  }
  return true;
}

bool CachedPlan::Suits(PlaceSet open_devices) const {
  if (open_devices == planned.open_devices) return true;
  if (!plan_set->placement_is_open) {
    open_devices.Add(plan_set->named_devices);
    return open_devices.HasAll(devices);
  }
  // A plan that could have spread over several devices, and didn't, is as good as any.
  return devices.size() == 1 && open_devices.HasAll(devices) &&
         (planned.open_devices.size() > 1 || open_devices.size() == 1);
}

bool CachedPlan::Serves(const IdVector<PieceId, PieceState>& states,
                        const IdVector<PieceId, EntryState>& known) const {
  return std::ranges::all_of(
             planned.consulted,
             [&](PieceId piece) { return known[piece].value == entry[piece].value; }) &&
         (SameDevices(known, entry) || SameDevices(known, exit) ||
          MissingInstances(planned, states).empty());
}

absl::StatusOr<Charge> PlanCache::ChargeForRun(uint64_t pieces, bool has_run) const {
  // This includes the states that are listed each time the run is dispatched.
  constexpr uint64_t kBytesOfAPiece = 64;
  constexpr uint64_t kPiecesOfASmallRun = 1024;
  if (has_run || pieces <= kPiecesOfASmallRun) return usage_.work->Take(pieces * kBytesOfAPiece);
  return usage_.work->TryTake(pieces * kBytesOfAPiece, "the tiles of the job's data");
}

std::shared_ptr<PlanSet> PlanCache::PlanSetFor(std::shared_ptr<const Program> program,
                                               JobShape shape) {
  if (plan_sets_.size() > 2 * plan_sets_after_sweep_) {
    absl::erase_if(plan_sets_, [](const auto& entry) { return entry.second.expired(); });
    plan_sets_after_sweep_ = plan_sets_.size();
  }
  std::weak_ptr<PlanSet>& known = plan_sets_[std::pair(program.get(), shape)];
  if (std::shared_ptr<PlanSet> plan_set = known.lock()) return plan_set;
  auto plan_set = std::make_shared<PlanSet>(std::move(program), std::move(shape));
  const Graph& graph = plan_set->program->graph;
  plan_set->placement_is_open = PlacementIsOpen(graph, device_count_);
  for (const Task& task : graph.tasks)
    plan_set->named_devices.Add(task.place.value_or(Place::kHost));
  plan_set->named_devices.Remove(Place::kHost);
  plan_set->has_module_variables =
      std::ranges::any_of(plan_set->program->compiled.facts, &KernelFacts::variable_group);
  plan_set->transfer_offsets = TransferOffsets(graph, plan_set->shape);
  plan_set->written_arrays = WrittenArrays(graph, plan_set->shape);
  ListTransfers(*plan_set);
  NoteReports(*plan_set);
  plan_set->charge =
      usage_.work->Take(sizeof(PlanSet) + plan_set->transfer_offsets.size() * sizeof(uint64_t));
  known = plan_set;
  return plan_set;
}

std::shared_ptr<CachedPlan> PlanCache::Find(const PlanSet& plan_set,
                                            const IdVector<PieceId, PieceState>& states,
                                            const IdVector<PieceId, EntryState>& entry,
                                            std::span<const uint64_t> budgets,
                                            PlaceSet open_devices) {
  // The newest plan was made for the room that there is now, so it is tried first.
  for (const std::weak_ptr<CachedPlan>& weak : std::views::reverse(plan_set.plans)) {
    if (std::shared_ptr<CachedPlan> plan = weak.lock();
        plan && plan->Suits(budgets) && plan->Suits(open_devices) && plan->Serves(states, entry))
      return plan;
  }
  return nullptr;
}

std::shared_ptr<CachedPlan> PlanCache::Add(const std::shared_ptr<PlanSet>& plan_set,
                                           PlannedJob planned, IdVector<PieceId, EntryState> entry,
                                           std::vector<uint64_t> budgets) {
  std::shared_ptr<CachedPlan> plan = Insert(std::move(planned));
  // The steps that passes merged leave many small holes, which the allocator would keep.
  if (plan_set->program->graph.tasks.size() >= kTasksWorthTrimming) TrimHeap();
  plan->transfers = SplitTransfers(*plan_set, plan->planned);
  if (plan_set->shape.check) plan->marker = MarkTasks(plan->planned.plan);
  plan->device_bytes.resize(budgets.size());
  for (const Region& region : plan->planned.plan.regions) {
    if (region.place != Place::kHost)
      plan->device_bytes[DeviceIndex(region.place)] += RoundUp(region.bytes, kBufferAlignment);
  }
  plan->budgets = std::move(budgets);
  plan->plan_set = plan_set;
  plan->entry = std::move(entry);
  std::erase_if(plan_set->plans,
                [](const std::weak_ptr<CachedPlan>& other) { return other.expired(); });
  plan_set->plans.push_back(plan);
  return plan;
}

std::shared_ptr<CachedPlan> PlanCache::AddSpecialised(const std::shared_ptr<CachedPlan>& plain,
                                                      PlannedJob planned, CompiledGraph compiled) {
  std::shared_ptr<CachedPlan> plan =
      Add(plain->plan_set, std::move(planned), plain->entry, plain->budgets);
  plain->plan_set->plans.pop_back();
  plan->plain = plain;
  plan->specialised = std::move(compiled);
  return plan;
}

void PlanCache::Discard(std::shared_ptr<CachedPlan> plan) {
  plan->last_used = 0;
  if (plan.use_count() > 2) return;
  if (plan->sent) worker_.Send(to_worker::DropPlan{plan->id});
  std::erase(plans_, plan);
}

std::shared_ptr<CachedPlan> PlanCache::ForFetches(std::span<const Fetch> fetches, JobStats& stats) {
  FetchKey key;
  for (const Fetch& fetch : fetches) key.emplace_back(fetch.from, fetch.to, fetch.bytes);
  if (const auto known = fetch_plans_.find(key); known != fetch_plans_.end()) {
    if (std::shared_ptr<CachedPlan> plan = known->second.lock()) return plan;
  }
  ++stats.plans_built;
  std::shared_ptr<CachedPlan> plan = Insert({.plan = PlanFetches(fetches), .phases = {{}}});
  absl::erase_if(fetch_plans_, [](const auto& entry) { return entry.second.expired(); });
  fetch_plans_[std::move(key)] = plan;
  return plan;
}

void PlanCache::Use(CachedPlan& plan) {
  plan.last_used = ++clock_;
  plan.used_at = absl::Now();
  if (const std::shared_ptr<CachedPlan> plain = plan.plain.lock()) plain->last_used = clock_;
  if (std::exchange(plan.sent, true)) return;
  // The message only borrows the plan, which may be large.
  ToWorker message = to_worker::AddPlan{plan.id, std::move(plan.planned.plan)};
  auto& added = std::get<to_worker::AddPlan>(message);
  if (plan.plan_set) {
    added.code = plan.plan_set->program->compiled.code;
    added.code.insert(added.code.end(), plan.specialised.code.begin(), plan.specialised.code.end());
    worker_.Admit(added.code, plan.plan_set->largest_emit_bytes);
  }
  worker_.Send(message);
  plan.planned.plan = std::move(added.plan);
}

PlanInstance& PlanCache::AddPlanInstance(CachedPlan& plan,
                                         std::vector<std::shared_ptr<Allocation>> scratch) {
  PlanInstance& instance =
      plan.plan_instances.emplace_back(PlanInstanceId{++clock_}, std::move(scratch));
  instance.addresses.resize(plan.planned.plan.regions.size());
  return instance;
}

void PlanCache::DropPlanInstance(CachedPlan& plan, const PlanInstance& instance) {
  if (instance.last != Ticket{} && !instance.lingers)
    worker_.Send(to_worker::DropPlanInstance{instance.id});
  plan.plan_instances.erase(std::ranges::find(plan.plan_instances, instance.id, &PlanInstance::id));
}

std::optional<PlanCache::PlanInstanceRef> PlanCache::ColdestPlanInstance(Place place,
                                                                         PlanInstanceId spared) {
  std::optional<PlanInstanceRef> coldest;
  const auto warmth = [](PlanInstanceRef ref) {
    return std::pair(!ref.idle(), ref.plan->last_used);
  };
  for (const std::shared_ptr<CachedPlan>& plan : plans_) {
    if (ScratchAt(*plan, place) == 0) continue;
    for (PlanInstance& instance : plan->plan_instances) {
      const PlanInstanceRef ref{plan.get(), &instance};
      if (CanRetire(*plan, instance, spared) && (!coldest || warmth(ref) < warmth(*coldest)))
        coldest = ref;
    }
  }
  return coldest;
}

void PlanCache::RetirePlanInstance(PlanInstanceRef ref) {
  ref.instance->retiring = true;
  if (ref.idle()) DropPlanInstance(*ref.plan, *ref.instance);
}

PlanCache::ScratchBytes PlanCache::Scratch(Place place, PlanInstanceId spared) const {
  ScratchBytes bytes;
  for (const std::shared_ptr<CachedPlan>& plan : plans_) {
    for (const PlanInstance& instance : plan->plan_instances) {
      if (instance.retiring) bytes.retiring += ScratchAt(*plan, place);
      if (CanRetire(*plan, instance, spared)) bytes.movable += ScratchAt(*plan, place);
    }
  }
  return bytes;
}

bool PlanCache::Halve() {
  const size_t half = std::min(plans_.size(), max_plans_) / 2;
  if (half < kFewestPlans) return false;
  Shrink(max_plans_ = half);
  return true;
}

void PlanCache::ForgetWorker() {
  max_plans_ = kMaxPlans;
  for (const std::shared_ptr<CachedPlan>& plan : plans_) {
    plan->sent = false;
    plan->plan_instances.clear();
  }
}

std::shared_ptr<CachedPlan> PlanCache::Insert(PlannedJob planned) {
  Shrink(max_plans_);
  auto plan = std::make_shared<CachedPlan>(PlanId{++clock_}, std::move(planned));
  plan->launches = CountLaunches(plan->planned.plan);
  plan->charge = usage_.work->Take(SizeOf(plan->planned));
  plan->devices = DevicesOf(plan->planned.plan);
  plan->size = plan->charge.amount() + GraphBytes(plan->planned.plan);
  plan->may_stall = std::ranges::any_of(plan->planned.plan.program, [](const Instruction& step) {
    return std::holds_alternative<instruction::Await>(step) ||
           std::holds_alternative<instruction::Emit>(step) ||
           std::holds_alternative<instruction::Save>(step);
  });
  plan->last_used = clock_;
  return plans_.emplace_back(std::move(plan));
}

void PlanCache::Shrink(size_t max_plans) {
  uint64_t size = 0;
  uint64_t charged = 0;
  for (const std::shared_ptr<CachedPlan>& plan : plans_) {
    size += plan->size;
    charged += plan->charge.amount();
  }
  const uint64_t most_charged = usage_.CacheLimit(kMaxPlanBytes);
  size_t count = plans_.size();
  // A plain plan goes before the specialised ones that it holds.
  std::ranges::sort(plans_, {}, [](const std::shared_ptr<CachedPlan>& plan) {
    return std::pair(plan->last_used, plan->planned.tuning.has_value());
  });
  std::erase_if(plans_, [&](const std::shared_ptr<CachedPlan>& plan) {
    const bool in_use = plan.use_count() > 1;
    if (in_use || (count < max_plans && size < kMaxPlanBytes && charged < most_charged))
      return false;
    --count;
    size -= plan->size;
    charged -= plan->charge.amount();
    plan->contest = nullptr;
    if (plan->sent) worker_.Send(to_worker::DropPlan{plan->id});
    return true;
  });
}

}  // namespace weft
