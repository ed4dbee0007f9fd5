#include "server/tenant/dispatcher.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace weft {
namespace {

constexpr size_t kMaxMovingFlights = 512;
constexpr uint64_t kMaxMovingTransferBytes = 256 << 20;
constexpr size_t kMaxLanes = 4;
// How long the worker may take to let go of a slab.
constexpr absl::Duration kReleaseTime = absl::Seconds(2);

std::vector<Ticket> Conflicts(const std::vector<DataUse>& uses, const Flights& flights) {
  std::vector<Ticket> tickets;
  for (const DataUse& use : uses) use.data->claims.AppendConflicts(use.exclusive, flights, tickets);
  return tickets;
}

bool WritesHostInstance(const PreparedRun& run, const StoredInstance& instance) {
  const PreparedRun::Piece& piece = run.pieces[instance.piece];
  return instance.place == Place::kHost &&
         (run.uses[piece.array].exclusive || !piece.stored->planned.valid.Has(Place::kHost));
}

}  // namespace

// Allocates for one job, at the expense of idle lanes and then of the coldest idle data.
class Dispatcher::Room {
 public:
  Room(Dispatcher& dispatcher, const PreparedRun& run, const CachedPlan& plan)
      : dispatcher_(dispatcher), run_(run), plan_(plan) {}

  absl::StatusOr<std::shared_ptr<Allocation>> Allocate(Place place, uint64_t bytes) {
    while (true) {
      auto allocation = dispatcher_.memory_.Allocate(place, bytes);
      if (!absl::IsResourceExhausted(allocation.status())) return allocation;
      if (dispatcher_.memory_.IsWithinBudget(place, bytes)) {
        // The device itself is full, perhaps only of empty slabs.
        dispatcher_.DropEmptySlabs();
        if (dispatcher_.IsReleasing()) return allocation;
      }
      if (dispatcher_.plans_.DropIdleLane(place, lane_)) continue;
      WEFT_ASSIGN_OR_RETURN(const bool evicted, EvictColdest(place));
      if (!evicted) return allocation;
    }
  }

  void Spare(const Lane* lane) { lane_ = lane; }

 private:
  absl::StatusOr<bool> EvictColdest(Place place) {
    if (place == Place::kHost) return false;
    const auto [entry, fresh] = places_.try_emplace(place);
    Candidates& candidates = entry->second;
    if (fresh) {
      candidates.residents = dispatcher_.catalogue_.Residents(place);
      for (const StoredInstance& instance : plan_.planned.instances) {
        if (instance.place == place) candidates.needed.insert(run_.pieces[instance.piece].stored);
      }
    }
    for (; !candidates.residents.empty(); candidates.residents.pop_back()) {
      const DataRef data = candidates.residents.back();
      if (data->copying || !data->claims.IsIdle(dispatcher_.flights_)) continue;
      candidates.residents.pop_back();
      WEFT_RETURN_IF_ERROR(dispatcher_.catalogue_.Evict(
          *data, place,
          [&](const StoredPiece& piece) { return candidates.needed.contains(&piece); }));
      return true;
    }
    return false;
  }

  struct Candidates {
    std::vector<DataRef> residents;
    absl::flat_hash_set<const StoredPiece*> needed;
  };

  Dispatcher& dispatcher_;
  const PreparedRun& run_;
  const CachedPlan& plan_;
  const Lane* lane_ = nullptr;
  absl::flat_hash_map<Place, Candidates> places_;
};

bool Dispatcher::IsFull() const {
  // Two, so that one job's transfers can overlap with another's work however large they are.
  return flights_.moving() >= kMaxMovingFlights ||
         (flights_.moving() >= 2 && flights_.moving_transfer_bytes() >= kMaxMovingTransferBytes);
}

absl::StatusOr<bool> Dispatcher::Dispatch(const std::shared_ptr<Job>& job) {
  WEFT_RETURN_IF_ERROR(worker_.Ensure());
  const PreparedRun& run = job->run();
  std::shared_ptr<CachedPlan> plan = run.steady_plan.lock();
  const bool steady = plan && run.steady_claim && run.steady_claim->intact();
  return steady ? DispatchAgain({job, std::move(plan), nullptr, run.steady_claim})
                : DispatchAfresh(job);
}

void Dispatcher::DropEmptySlabs() {
  for (const SlabId slab : memory_.Trim()) {
    worker_.DropSlab(slab);
    releasing_until_ = absl::Now() + kReleaseTime;
  }
}

// Nothing here takes time in proportion to the job's data.
absl::StatusOr<bool> Dispatcher::DispatchAgain(Flight flight) {
  const std::shared_ptr<Job> job = flight.job;
  flight.after = flight.claim->Predecessors(flights_);
  if (MustWaitFor(flight.after)) return false;
  Room room(*this, job->run(), *flight.plan);
  // Making room may have moved some of its data.
  if (!Equip(flight, room).ok() || !flight.claim->intact()) return DispatchAfresh(job);
  flight.changes_no_state = flight.plan->planned.stages.size() == 1;
  Launch(std::move(flight));
  return true;
}

absl::StatusOr<bool> Dispatcher::DispatchAfresh(const std::shared_ptr<Job>& job) {
  PreparedRun& run = job->run();
  ++clock_;
  for (const DataUse& use : run.uses) {
    if (use.data->copying) return false;
    WEFT_RETURN_IF_ERROR(use.data->Admit(use.exclusive));
    use.data->last_used = clock_;
  }
  Flight flight{.job = job, .after = Conflicts(run.uses, flights_)};
  if (MustWaitFor(flight.after)) return false;
  WEFT_ASSIGN_OR_RETURN(flight.plan, PlanFor(*job));
  const std::shared_ptr<CachedPlan> plan = flight.plan;
  if (MustWaitForOwnData(run, *plan)) return false;

  Room room(*this, run, *plan);
  absl::Status equipped = AllocateInstances(run, *plan, room);
  if (equipped.ok()) equipped = Equip(flight, room);
  std::vector<DataUse> fetched;
  Flight fetch = FetchFlight(job, MissingInstances(plan->planned, run.PlannedStates()), fetched);
  if (equipped.ok() && fetch.plan) equipped = Equip(fetch, room);
  // What holds the memory will let go of it.
  if (absl::IsResourceExhausted(equipped) && (!flights_.empty() || IsReleasing())) return false;
  WEFT_RETURN_IF_ERROR(equipped);
  if (MustWaitFor(fetch.after)) return false;

  if (fetch.plan) {
    ClaimData(fetch, fetched);
    Launch(std::move(fetch));
  }
  ClaimData(flight, run.uses);
  const std::shared_ptr<Claim> claim = flight.claim;
  Launch(std::move(flight));

  const IdVector<PieceId, PieceState> states = run.PlannedStates();
  const IdVector<PieceId, EntryState> exit = EntryStates(states, run.family->placement_is_open);
  if (plan->exit.empty()) plan->exit = exit;
  const bool steady = plan->Serves(states, exit) && MissingInstances(plan->planned, states).empty();
  run.steady_claim = steady ? claim : nullptr;
  run.steady_plan = plan;
  return true;
}

absl::StatusOr<std::shared_ptr<CachedPlan>> Dispatcher::PlanFor(Job& job) {
  const PreparedRun& run = job.run();
  const PlanFamily& family = *run.family;
  const IdVector<PieceId, PieceState> states = run.PlannedStates();
  IdVector<PieceId, EntryState> entry = EntryStates(states, family.placement_is_open);
  if (std::shared_ptr<CachedPlan> plan = PlanCache::Find(family, states, entry)) return plan;

  PlanRequest request{family.program->graph,
                      family.program->compiled.facts,
                      family.shape,
                      entry,
                      {memory_.budgets().begin() + 1, memory_.budgets().end()}};
  for (uint32_t number = 0; number < states.size(); ++number) {
    const PieceId piece{number};
    if (states[piece].failed)
      request.failures[piece] = run.uses[run.pieces[piece].array].data->failure;
  }
  WEFT_ASSIGN_OR_RETURN(PlannedJob planned, PlanJob(request));
  ++job.stats.plans_built;
  return plans_.Add(run.family, std::move(planned), std::move(entry));
}

// Behind a job that may stall, a job waits in the queue, where it takes up nothing.
bool Dispatcher::MustWaitFor(const std::vector<Ticket>& tickets) const {
  return std::ranges::any_of(tickets,
                             [&](Ticket ticket) { return flights_.Find(ticket)->plan->may_stall; });
}

// An instance that a download still reads is replaced before it is written, which needs the data
// idle.
bool Dispatcher::MustWaitForOwnData(const PreparedRun& run, const CachedPlan& plan) const {
  return std::ranges::any_of(plan.planned.instances, [&](const StoredInstance& instance) {
    const PreparedRun::Piece& piece = run.pieces[instance.piece];
    return WritesHostInstance(run, instance) && Catalogue::IsLent(*piece.stored) &&
           !run.uses[piece.array].data->claims.IsIdle(flights_);
  });
}

absl::Status Dispatcher::AllocateInstances(const PreparedRun& run, const CachedPlan& plan,
                                           Room& room) {
  for (const StoredInstance& instance : plan.planned.instances) {
    const PreparedRun::Piece& piece = run.pieces[instance.piece];
    std::shared_ptr<Allocation>& memory = piece.stored->instances[Number(instance.place)];
    if (!memory) {
      WEFT_ASSIGN_OR_RETURN(memory, room.Allocate(instance.place, piece.stored->bytes));
    } else if (WritesHostInstance(run, instance) && Catalogue::IsLent(*piece.stored)) {
      run.uses[piece.array].data->claims.Disturb();
      WEFT_RETURN_IF_ERROR(catalogue_.EnsurePrivateHostInstance(*piece.stored));
    }
  }
  return absl::OkStatus();
}

absl::Status Dispatcher::Equip(Flight& flight, Room& room) {
  WEFT_ASSIGN_OR_RETURN(flight.lane, ChooseLane(*flight.plan, flight.after, room));
  if (flight.fetches.empty()) room.Spare(flight.lane);
  WEFT_ASSIGN_OR_RETURN(flight.progress, room.Allocate(Place::kHost, sizeof(uint32_t)));
  std::memset(flight.progress->data(), 0, sizeof(uint32_t));
  if (!flight.plan->planned.transfer) return absl::OkStatus();

  const PlanFamily& family = *flight.plan->family;
  WEFT_ASSIGN_OR_RETURN(flight.transfer,
                        room.Allocate(Place::kHost, family.transfer_offsets.back()));
  auto bytes = flight.job->request.inputs.begin();
  for (HostArray& input : TransferArrays(family, flight.transfer, /*outputs=*/false))
    input.Write(0, *bytes++);
  return absl::OkStatus();
}

absl::StatusOr<Lane*> Dispatcher::ChooseLane(CachedPlan& plan, const std::vector<Ticket>& after,
                                             Room& room) {
  Lane* shortest = nullptr;
  for (Lane& lane : plan.lanes) {
    if (lane.broken) continue;
    if (lane.jobs == 0 || std::ranges::contains(after, lane.last)) return &lane;
    if (!plan.may_stall && (shortest == nullptr || lane.jobs < shortest->jobs)) shortest = &lane;
  }
  if (shortest != nullptr && plan.lanes.size() >= kMaxLanes) return shortest;

  std::vector<std::shared_ptr<Allocation>> scratch;
  for (const RegionId id : plan.planned.scratch) {
    const Region& region = plan.planned.plan.regions[id];
    // A further lane isn't worth evicting for.
    auto memory = shortest != nullptr ? memory_.Allocate(region.place, region.bytes)
                                      : room.Allocate(region.place, region.bytes);
    if (!memory.ok() && shortest != nullptr) return shortest;
    WEFT_ASSIGN_OR_RETURN(scratch.emplace_back(), std::move(memory));
  }
  return &plans_.AddLane(plan, std::move(scratch));
}

Flight Dispatcher::FetchFlight(const std::shared_ptr<Job>& job, std::vector<Fetch> fetches,
                               std::vector<DataUse>& uses) {
  if (fetches.empty()) return {};
  absl::flat_hash_set<uint32_t> arrays;
  for (const Fetch& fetch : fetches) {
    const uint32_t array = job->run().pieces[fetch.piece].array;
    if (arrays.insert(array).second)
      uses.push_back({job->run().uses[array].data, /*exclusive=*/true});
  }
  return {.job = job,
          .plan = plans_.ForFetches(fetches, job->stats),
          .after = Conflicts(uses, flights_),
          .fetches = std::move(fetches)};
}

void Dispatcher::ClaimData(Flight& flight, const std::vector<DataUse>& uses) {
  flight.claim = std::make_shared<Claim>();
  for (const DataUse& use : uses) use.data->claims.Add(flight.claim, use.exclusive, flights_);
  flight.after = flight.claim->Predecessors(flights_);
}

void Dispatcher::Launch(Flight flight) {
  const PlannedJob& planned = flight.plan->planned;
  Job& job = *flight.job;
  Lane& lane = *flight.lane;
  plans_.Use(*flight.plan);

  const Ticket ticket = flights_.NextTicket();
  to_worker::Start start{.ticket = ticket,
                         .plan = flight.plan->id,
                         .lane = lane.id,
                         .after = flight.after,
                         .oldest = flights_.Oldest(ticket),
                         .parameters = job.request.parameters,
                         .progress = worker_.Share(*flight.progress)};
  const auto bind = [&](RegionId region, const Allocation& memory) {
    if (lane.addresses[region] == memory.address()) return;
    lane.addresses[region] = worker_.Share(memory);
    start.regions.push_back({region, memory.address()});
  };
  const auto bind_instance = [&](RegionId region, PieceId piece, Place place) {
    bind(region, *job.run().pieces[piece].stored->instances[Number(place)]);
  };
  if (lane.addresses_of.lock() != flight.claim) {
    lane.addresses_of = flight.claim;
    for (const StoredInstance& instance : planned.instances)
      bind_instance(instance.region, instance.piece, instance.place);
    for (size_t index = 0; index < lane.scratch.size(); ++index)
      bind(planned.scratch[index], *lane.scratch[index]);
  }
  for (uint32_t index = 0; index < flight.fetches.size(); ++index) {
    const Fetch& fetch = flight.fetches[index];
    bind_instance(RegionId{2 * index}, fetch.piece, fetch.from);
    bind_instance(RegionId{2 * index + 1}, fetch.piece, fetch.to);
  }
  if (planned.transfer) bind(*planned.transfer, *flight.transfer);
  worker_.Send(std::move(start));

  if (flight.fetches.empty()) {
    job.stats.launches = flight.plan->launches;
    job.stats.segments = planned.plan.segments.size();
  }
  if (lane.jobs > 0) flight.after.push_back(lane.last);
  flights_.Add(ticket, std::move(flight));
}

}  // namespace weft
