#include "server/daemon/engine/dispatcher.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/time/clock.h"
#include "core/plan/passes/passes.h"
#include "server/daemon/engine/backing_warnings.h"
#include "server/daemon/engine/blame.h"
#include "server/daemon/engine/transfers.h"

namespace weft {
namespace {

constexpr size_t kMaxMovingJobs = 512;
constexpr uint64_t kMaxMovingTransferBytes = 256 << 20;
// Once a job has waited this long, its tenant's later jobs may not take the room that is being made
// for it.
constexpr absl::Duration kLongestOvertaking = absl::Seconds(1);

std::vector<Ticket> Conflicts(const std::vector<DataUse>& uses, const InFlightJobs& in_flight) {
  std::vector<Ticket> tickets;
  for (const DataUse& use : uses)
    use.data->claims.AppendConflicts(use.exclusive, in_flight, tickets);
  return tickets;
}

std::vector<DataUse> UsesOf(const PreparedRun& run, const std::vector<Fetch>& fetches) {
  std::vector<DataUse> uses;
  absl::flat_hash_set<uint32_t> arrays;
  for (const Fetch& fetch : fetches) {
    const uint32_t array = run.pieces[fetch.piece].array;
    if (arrays.insert(array).second) uses.push_back({run.uses[array].data, /*exclusive=*/true});
  }
  return uses;
}

// Returns the fetches that bring the job's data to where its plan expects it, and lists their
// sources.
InFlightJob FetchesFor(const InFlightJob& sent, const Reservation& reservation,
                       std::vector<const Allocation*>& sources) {
  const PreparedRun& run = sent.job->run();
  const PlannedJob& planned = sent.plan->planned;
  InFlightJob fetch{.job = sent.job, .set_aside = sent.set_aside};
  absl::flat_hash_map<const StoredPiece*, const SetAside::Piece*> old;
  if (sent.set_aside) {
    for (const SetAside::Piece& piece : sent.set_aside->pieces) old[piece.stored] = &piece;
  }
  for (const bool replaced : {false, true}) {
    for (const auto& [id, place, region, valid_at_entry] : planned.instances) {
      const StoredPiece& piece = *run.pieces[id].stored;
      if (!valid_at_entry || reservation.Replaces(id) != replaced) continue;
      if (!replaced && piece.planned.valid.Has(place)) continue;
      const Place from = piece.planned.CheapestSource(place);
      fetch.fetches.push_back({id, from, place, planned.plan.regions[region].bytes});
      sources.push_back(
          (replaced ? old.at(&piece)->instances : piece.instances)[Number(from)].get());
    }
    if (!replaced) fetch.coherence_fetches = fetch.fetches.size();
    if (!sent.set_aside) break;
  }
  return fetch;
}

// True if the job must stay in the queue whatever the state of its data.
bool IsPaused(const Job& job) {
  return job.state != Job::State::kQueued || job.suspending || job.saving || job.awaiting ||
         job.unacknowledged_bytes > kEmitWindow;
}

// The disk is told of an atomic job's changes only once it has succeeded, and no later job may see
// them first.
bool RunsAlone(const Job& job) {
  return job.request.before_end ||
         (job.request.atomic && std::ranges::any_of(job.run().uses, [](const DataUse& use) {
            return use.exclusive && use.data->backing;
          }));
}

}  // namespace

bool Dispatcher::IsFull() const {
  // Two jobs are always allowed, so that one's transfers can overlap with the other's work.
  return in_flight_.moving() >= kMaxMovingJobs ||
         (in_flight_.moving() >= 2 &&
          in_flight_.moving_transfer_bytes() >= kMaxMovingTransferBytes);
}

absl::StatusOr<bool> Dispatcher::Dispatch(const std::shared_ptr<Job>& job) {
  job->obstacle = job->held ? Obstacle::kStart : Obstacle::kNone;
  if (worker_.is_ending()) job->obstacle = Obstacle::kWorker;
  if (IsPaused(*job)) job->obstacle = Obstacle::kPause;
  if (job->obstacle != Obstacle::kNone) return false;
  WEFT_RETURN_IF_ERROR(worker_.Ensure());
  if (const int pid = job->request.progress.worker_pid; pid != 0 && pid != worker_.pid()) {
    return absl::AbortedError(
        "the tenant's worker ended while the job was waiting, and its modules' variables with it");
  }
  const PreparedRun& run = job->run();
  std::shared_ptr<CachedPlan> plan = run.steady_plan.lock();
  const bool steady =
      plan && !plan->is_superseded && run.steady_claim && run.steady_claim->intact() &&
      run.steady_epoch == evictor_.epoch() && !job->request.atomic && !job->request.before_start &&
      !job->request.before_end && !evictor_.reserved() && chooser_.MayRepeat(*job, *plan);
  return steady ? DispatchAgain({job, std::move(plan), nullptr, run.steady_claim})
                : DispatchAfresh(job);
}

// Nothing here takes time in proportion to the job's data.
absl::StatusOr<bool> Dispatcher::DispatchAgain(InFlightJob&& sent) {
  sent.after = sent.claim->Predecessors(in_flight_);
  if (in_flight_.AnyHoldsBack(sent.after)) return false;
  if (!Reservation(memory_, data_store_, plans_, sent).TakeOwnMemory().ok())
    return DispatchAfresh(sent.job);
  sent.changes_no_state = sent.plan->planned.phases.size() == 1;
  evictor_.NoteRerun(sent.job->request.run, absl::Now());
  Launch(std::move(sent));
  return true;
}

absl::StatusOr<bool> Dispatcher::DispatchAfresh(const std::shared_ptr<Job>& job) {
  PreparedRun& run = job->run();
  const absl::Time now = absl::Now();
  for (const DataUse& use : run.uses) {
    if (use.data->held()) return false;
    WEFT_RETURN_IF_ERROR(use.data->Admit(use.exclusive));
    use.data->last_used = now;
    if (job->request.atomic && use.exclusive && !use.data->claims.IsIdle(in_flight_)) return false;
  }
  InFlightJob sent{.job = job, .after = Conflicts(run.uses, in_flight_)};
  if (in_flight_.AnyHoldsBack(sent.after)) return false;
  WEFT_ASSIGN_OR_RETURN(const bool loaded, loader_.Load(*job));
  if (!loaded) {
    job->obstacle = Obstacle::kLoad;
    return false;
  }
  if (const std::optional<Place> place = evictor_.reserved()) {
    job->obstacle = Obstacle::kMemory;
    job->memory_wait.place = *place;
    return false;
  }
  WEFT_ASSIGN_OR_RETURN(const bool admitted, auditor_.Admit(*run.plan_set));
  absl::StatusOr<std::shared_ptr<CachedPlan>> found;
  if (admitted) {
    WEFT_ASSIGN_OR_RETURN(const PlaceSet open,
                          chooser_.Choose(run, job->request.devices, !sent.after.empty()));
    // Planning takes long enough for another tenant to choose the same device meanwhile.
    if (run.plan_set->placement_is_open) chooser_.Announce(PlaceSet(LikeliestOf(open, run)));
    found = job->via_host ? PlanForTransfer(run, open) : PlanFor(*job, open);
  }
  if (!admitted ||
      (absl::IsResourceExhausted(found.status()) && auditor_.ShedOtherModules(*run.plan_set))) {
    job->obstacle = Obstacle::kWorker;
    return false;
  }
  WEFT_ASSIGN_OR_RETURN(sent.plan, std::move(found));
  if (!job->via_host) sent.plan = tuner_.Choose(sent.plan, *job);
  if (sent.plan == nullptr) {
    job->obstacle = Obstacle::kKernels;
    return false;
  }
  const std::shared_ptr<CachedPlan> plan = sent.plan;
  if (!MayStart(job, *plan)) return false;

  std::optional<Reservation> reservation;
  for (absl::Status taken;
       !(taken = reservation.emplace(memory_, data_store_, plans_, sent).TakeAll()).ok();) {
    WEFT_ASSIGN_OR_RETURN(const bool made_room, MakeRoom(*job, *plan, *reservation, taken));
    if (!made_room) return false;
  }

  std::vector<const Allocation*> sources;
  if (InFlightJob fetch = FetchesFor(sent, *reservation, sources); !fetch.fetches.empty()) {
    const std::vector<DataUse> uses = UsesOf(run, fetch.fetches);
    fetch.plan = plans_.ForFetches(fetch.fetches, job->stats);
    fetch.after = Conflicts(uses, in_flight_);
    if (const absl::Status taken = Reservation(memory_, data_store_, plans_, fetch).TakeOwnMemory();
        !taken.ok()) {
      if (sent.set_aside) sent.set_aside->Swap();
      return taken;
    }
    ClaimData(fetch, uses);
    Launch(std::move(fetch), sources);
  }
  sent.runs_alone = RunsAlone(*job);
  job->pin = nullptr;
  ClaimData(sent, run.uses);
  const std::shared_ptr<Claim> claim = sent.claim;
  Launch(std::move(sent));
  // Its tenant's next job goes to the back of the line.
  if (std::exchange(job->memory_wait.in_line, false)) memory_.account().StopAsking();

  const IdVector<PieceId, PieceState> states = run.PlannedStates();
  const IdVector<PieceId, EntryState> exit = EntryStates(states, run.plan_set->placement_is_open);
  if (plan->exit.empty()) plan->exit = exit;
  const bool steady =
      !job->request.atomic && plan->Serves(states, exit) &&
      MissingInstances(plan->planned, states).empty() &&
      (job->memory_wait.budget_caps.empty() || plan->Suits(memory_.DeviceBudgets()));
  run.steady_claim = steady ? claim : nullptr;
  run.steady_plan = plan;
  run.placed_at = now;
  chooser_.Announce(plan->devices);
  run.steady_epoch = evictor_.epoch();
  return true;
}

bool Dispatcher::MayStart(const std::shared_ptr<Job>& job, const CachedPlan& plan) {
  const PreparedRun& run = job->run();
  for (const StoredInstance& instance : plan.planned.instances) {
    const PreparedRun::Piece& piece = run.pieces[instance.piece];
    const bool fetched =
        instance.valid_at_entry && !piece.stored->planned.valid.Has(instance.place);
    // An instance that a download still reads is replaced before it is written.
    const bool replaced = WritesDownloadedInstance(run, instance);
    if (!fetched && !replaced) continue;
    std::vector<Ticket> users;
    run.uses[piece.array].data->claims.AppendConflicts(/*exclusive=*/true, in_flight_, users);
    if (replaced ? !users.empty() : in_flight_.AnyHoldsBack(users)) return false;
  }

  // The start is recorded first, so that a crash never leaves a queued job with failed data.
  if (!job->request.before_start) {
    return job->request.atomic || !WarnBackings(ArraysToWarn(run, plan.planned, 0), deferred_work_);
  }
  job->held = true;
  job->obstacle = Obstacle::kStart;
  EventLoop::Work go = deferred_work_.IfAlive([this, job] {
    job->held = false;
    deferred_work_.Rescan();
  });
  deferred_work_.Reply(std::exchange(job->request.before_start, nullptr), std::move(go));
  return false;
}

// Returns true if there is more room now, and false if the job has to wait for some.
absl::StatusOr<bool> Dispatcher::MakeRoom(Job& job, const CachedPlan& plan,
                                          const Reservation& reservation,
                                          const absl::Status& refusal) {
  if (!reservation.shortfall() || job.via_host) return refusal;
  const Shortfall shortfall = *reservation.shortfall();
  const bool shared = shortfall.place != Place::kHost && shortfall.kind != Shortfall::Kind::kOwn;
  const auto wait = [&] {
    job.obstacle = Obstacle::kMemory;
    job.memory_wait.place = shortfall.place;
    const absl::Time now = absl::Now();
    job.memory_wait.since = job.memory_wait.since.value_or(now);
    if (evictor_.room_is_coming() && now - *job.memory_wait.since > kLongestOvertaking)
      evictor_.Reserve(shortfall.place);
    evictor_.RetrySoon();
    return false;
  };
  if (evictor_.room_is_coming()) return wait();
  if (reservation.refused_by_driver() && !std::exchange(job.memory_wait.refused_by_driver, true)) {
    // Empty slabs of the wrong sizes may be in the way, or an outside program has grown.
    evictor_.DropEmptySlabs(shortfall.place, /*awaited=*/true);
    machine_.Status();
    return wait();
  }

  job.memory_wait.in_line |= shared;
  const absl::StatusOr<Evictor::Relief> relief = evictor_.MakeRoom(
      shortfall, job.memory_wait.compacted ? Evictor::Spared() : reservation.Needs());
  if (relief.ok() && *relief == Evictor::Relief::kFreed) return true;
  if (relief.ok() && *relief == Evictor::Relief::kNone && shortfall.place != Place::kHost)
    AskForLess(job, plan, shortfall);
  // Whatever holds the memory is going to free it.
  if (evictor_.room_is_coming() || !in_flight_.empty()) return wait();
  WEFT_RETURN_IF_ERROR(relief.status());
  if (shortfall.place == Place::kHost) return refusal;
  if (worker_.DroppingBytes(shortfall.place) > 0 || data_store_.AnyHeld(shortfall.place) ||
      (shared && memory_.account().OthersHoldMemory(shortfall.place))) {
    return wait();
  }
  // All that is left is the job's own data, which may be spread over more slabs than it needs.
  if (std::exchange(job.memory_wait.compacted, true)) return refusal;
  job.memory_wait.refused_by_driver = false;
  return wait();
}

// A plan may use a whole budget and yet be able to do with less. A smaller plan is slower, so the
// less room there is, the longer the job first waits for more.
void Dispatcher::AskForLess(Job& job, const CachedPlan& plan, const Shortfall& shortfall) {
  const absl::Time now = absl::Now();
  const absl::Duration waited = now - job.memory_wait.since.value_or(now);
  if (waited < job.memory_wait.patience) return;
  const uint64_t movable =
      shortfall.kind == Shortfall::Kind::kOwn ? 0 : memory_.account().Movable(shortfall);
  const uint64_t taken = plan.device_bytes[DeviceIndex(shortfall.place)];
  if (movable >= shortfall.bytes || shortfall.bytes - movable >= taken) return;
  const uint64_t room = taken - (shortfall.bytes - movable);
  if (absl::ToInt64Seconds(waited) + 1 < (taken + room - 1) / room) return;
  job.memory_wait.patience = 2 * waited;
  job.memory_wait.budget_caps.resize(plan.device_bytes.size(), UINT64_MAX);
  job.memory_wait.budget_caps[DeviceIndex(shortfall.place)] = room;
}

absl::StatusOr<PlannedJob> Dispatcher::PlanAfresh(const PreparedRun& run, PlaceSet open_devices,
                                                  bool trace, std::span<const uint64_t> caps,
                                                  std::optional<Tuning> tuning) {
  const PlanSet& plan_set = *run.plan_set;
  const IdVector<PieceId, PieceState> states = run.PlannedStates();
  const IdVector<PieceId, EntryState> entry = EntryStates(states, plan_set.placement_is_open);
  PlanRequest request{plan_set.program->graph, plan_set.program->compiled.facts, plan_set.shape,
                      entry, memory_.DeviceBudgets(caps)};
  request.open_devices = open_devices;
  request.trace = trace;
  request.tuning = tuning;
  for (uint32_t number = 0; number < states.size(); ++number) {
    const PieceId piece{number};
    if (states[piece].failed)
      request.failures[piece] = run.uses[run.pieces[piece].array].data->failure;
  }
  const auto plan = [&]() -> absl::StatusOr<PlannedJob> {
    try {
      return Metered(*memory_.usage().work, "the job's plan", [&] { return PlanJob(request); });
    } catch (const std::exception& error) {
      // A fault in the planner must not end other tenants' work.
      return absl::InternalError(absl::StrCat("the planner failed: ", error.what()));
    }
  };
  absl::StatusOr<PlannedJob> planned = plan();
  if (QuotaOf(planned.status())) return planned;
  if (!absl::IsResourceExhausted(planned.status()) || !caps.empty()) return planned;

  // An outside program may have ended since the device manager last looked.
  machine_.Status();
  if (std::exchange(request.device_budgets, memory_.DeviceBudgets()) != request.device_budgets)
    planned = plan();
  const std::optional<QuotaUse> quota = memory_.account().BindingQuota(Device(0));
  if (!absl::IsResourceExhausted(planned.status()) || !quota) return planned;
  const std::string_view message = planned.status().message();
  return WithDetails(QuotaExceeded(*quota, message.substr(0, message.find('\n')),
                                   "split the data into tiles, or ask an admin to raise the quota"),
                     DetailsOf(planned.status()));
}

absl::StatusOr<PlannedJob> Dispatcher::Explain(const PreparedRun& run, PlaceSet devices) {
  WEFT_ASSIGN_OR_RETURN(const PlaceSet open, chooser_.Choose(run, devices, /*comes_after=*/true));
  WEFT_ASSIGN_OR_RETURN(PlannedJob plain, PlanAfresh(run, open, /*trace=*/true));
  const std::vector<Tuning> tunings = tuner_.TuningsFor(*run.plan_set);
  if (tunings.empty()) return plain;
  WEFT_ASSIGN_OR_RETURN(PlannedJob specialised,
                        PlanAfresh(run, open, /*trace=*/true, {}, tunings[0]));
  for (PassNote& note : specialised.notes) {
    const auto pass = std::ranges::find(Passes(), note.pass, &Pass::name);
    if (pass != Passes().end() && pass->specialises) plain.notes.push_back(std::move(note));
  }
  return plain;
}

absl::StatusOr<std::shared_ptr<CachedPlan>> Dispatcher::PlanFor(Job& job, PlaceSet open_devices) {
  const PreparedRun& run = job.run();
  const IdVector<PieceId, PieceState> states = run.PlannedStates();
  IdVector<PieceId, EntryState> entry = EntryStates(states, run.plan_set->placement_is_open);
  const auto budgets = [&] { return memory_.DeviceBudgets(job.memory_wait.budget_caps); };
  if (auto plan = PlanCache::Find(*run.plan_set, states, entry, budgets(), open_devices))
    return plan;
  absl::StatusOr<PlannedJob> planned =
      PlanAfresh(run, open_devices, /*trace=*/false, job.memory_wait.budget_caps);
  if (!planned.ok() && !std::exchange(job.memory_wait.budget_caps, {}).empty())
    return PlanFor(job, open_devices);
  WEFT_RETURN_IF_ERROR(planned.status());
  ++job.stats.plans_built;
  return plans_.Add(run.plan_set, *std::move(planned), std::move(entry), budgets());
}

absl::StatusOr<std::shared_ptr<CachedPlan>> Dispatcher::PlanForTransfer(const PreparedRun& run,
                                                                        PlaceSet open_devices) {
  const StoredPiece& piece = *run.pieces.front().stored;
  PlaceSet devices = piece.planned.valid;
  devices.Remove(Place::kHost);
  if (devices.empty() && run.shape().inputs.empty())
    return absl::FailedPreconditionError("no device has the value");
  const Place device = (devices.empty() ? open_devices : devices).First();
  for (const std::weak_ptr<CachedPlan>& weak : run.plan_set->plans) {
    if (auto plan = weak.lock(); plan && plan->planned.instances.front().place == device)
      return plan;
  }
  return plans_.Add(run.plan_set, PlanTransfer(*run.plan_set, device), {EntryState()},
                    memory_.DeviceBudgets());
}

void Dispatcher::ClaimData(InFlightJob& sent, const std::vector<DataUse>& uses) {
  sent.claim = std::make_shared<Claim>();
  for (const DataUse& use : uses) use.data->claims.Add(sent.claim, use.exclusive, in_flight_);
  sent.after = sent.claim->Predecessors(in_flight_);
}

void Dispatcher::Launch(InFlightJob&& sent, std::span<const Allocation* const> fetch_sources) {
  const CachedPlan& plan = *sent.plan;
  const PlannedJob& planned = plan.planned;
  Job& job = *sent.job;
  PlanInstance& plan_instance = *sent.plan_instance;
  plans_.Use(*sent.plan);

  sent.progress_base = plan_instance.commits;
  if (plan_instance.progress.lock() != sent.progress) {
    plan_instance.progress = sent.progress;
    ResetProgress(sent);
  }
  const Ticket ticket = in_flight_.NextTicket();
  to_worker::Start start{.ticket = ticket,
                         .plan = plan.id,
                         .plan_instance = plan_instance.id,
                         .after = sent.after,
                         .oldest = in_flight_.Oldest(ticket),
                         .parameters = job.request.parameters,
                         .progress = worker_.Share(*sent.progress),
                         .progress_base = sent.progress_base,
                         .trace = job.request.trace,
                         .counters = job.request.progress.counters,
                         .unacknowledged_bytes = job.unacknowledged_bytes};
  const auto bind = [&](RegionId region, const Allocation& allocation) {
    if (plan_instance.addresses[region] == allocation.address()) return;
    plan_instance.addresses[region] = worker_.Share(allocation);
    start.regions.push_back({region, allocation.address()});
  };
  const auto bind_instance = [&](RegionId region, PieceId piece, Place place) {
    bind(region, *job.run().pieces[piece].stored->instances[Number(place)]);
  };
  if (plan_instance.addresses_of.lock() != sent.claim) {
    plan_instance.addresses_of = sent.claim;
    for (const StoredInstance& instance : planned.instances)
      bind_instance(instance.region, instance.piece, instance.place);
    for (size_t index = 0; index < plan_instance.scratch.size(); ++index)
      bind(planned.scratch[index], *plan_instance.scratch[index]);
  }
  for (uint32_t index = 0; index < sent.fetches.size(); ++index) {
    bind(RegionId{2 * index}, *fetch_sources[index]);
    bind_instance(RegionId{2 * index + 1}, sent.fetches[index].piece, sent.fetches[index].to);
  }
  for (size_t index = 0; index < sent.transfers.size(); ++index)
    bind(plan.transfers[index], *sent.transfers[index]);
  if (plan.marker) bind(*plan.marker, *sent.progress);
  worker_.Send(std::move(start));
  auditor_.AuditSoon();

  if (sent.fetches.empty()) {
    job.stats.launches = plan.launches;
    job.stats.segments = planned.plan.segments.size();
    job.stats.specialised_kernels = planned.specialised.size();
    job.stats.devices.Add(plan.devices);
    job.stats.sent_at = sent.sent_at = plan.used_at;
  }
  if (plan_instance.jobs > 0) sent.after.push_back(plan_instance.last);
  in_flight_.Add(ticket, std::move(sent));
}

}  // namespace weft
