#include "server/daemon/engine/in_flight_jobs.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "server/daemon/engine/blame.h"
#include "server/daemon/engine/transfers.h"

namespace weft {
namespace {

// How often a job is tried again because the worker died under the fetches in front of it.
constexpr int kMaxLostFetches = 2;

size_t StageCount(const Flight& flight) { return flight.plan->planned.stages.size(); }

// The worker wrote it, so it may be anything.
uint32_t Progress(const Flight& flight) {
  const ProgressWord progress{reinterpret_cast<uint32_t*>(flight.progress->data()),
                              flight.progress_base};
  return std::min<uint32_t>(progress.Passed(), StageCount(flight));
}

void ApplyStages(const Flight& flight, size_t begin, size_t end, PieceState StoredPiece::* state) {
  const PreparedRun& run = flight.job->run();
  for (size_t stage = begin; stage < end; ++stage) {
    for (const Fetch& fetch : std::span(flight.fetches).first(flight.coherence_fetches))
      (run.pieces[fetch.piece].stored->*state).CopiedTo(fetch.to);
    for (const StateChange& change : flight.plan->planned.stages[stage]) {
      change.ApplyTo(run.pieces[change.piece].stored->*state);
    }
  }
}

void CommitUpTo(Flight& flight, uint32_t stages) {
  if (flight.set_aside && stages < StageCount(flight)) return;
  const PreparedRun& run = flight.job->run();
  if (!flight.changes_no_state) {
    ApplyStages(flight, flight.stages_committed, stages, &StoredPiece::committed);
    for (size_t stage = flight.stages_committed; stage < stages; ++stage) {
      for (const StateChange& change : flight.plan->planned.stages[stage]) {
        if (change.written) run.uses[run.pieces[change.piece].array].data->NoteChange();
      }
    }
  }
  if (stages > 0 && flight.fetches.empty()) flight.job->request.progress.half_written.clear();
  flight.stages_committed = std::max(flight.stages_committed, stages);
}

// What the stage under way may have written holds neither its old value nor its new one.
void MarkFailed(const Flight& flight, const absl::Status& cause, uint32_t reached) {
  if (flight.set_aside || flight.stages_committed == StageCount(flight)) return;
  const PreparedRun& run = flight.job->run();
  const absl::Status failure = HalfWrittenBy(flight.job->id, cause);
  for (const StateChange& change : flight.plan->planned.stages[flight.stages_committed]) {
    if (!change.written || change.first_write >= reached) continue;
    const PreparedRun::Piece& piece = run.pieces[change.piece];
    piece.stored->committed = {.failed = true};
    run.uses[piece.array].data->failure = failure;
    run.uses[piece.array].data->NoteChange();
  }
}

absl::Status CauseOf(const from_worker::Finished& finished) {
  const bool known =
      finished.code > 0 && finished.code <= static_cast<int>(absl::StatusCode::kUnauthenticated);
  return WithDetails(
      {known ? static_cast<absl::StatusCode>(finished.code) : absl::StatusCode::kUnknown,
       finished.message},
      finished.details);
}

}  // namespace

absl::Status HalfWrittenBy(JobId job, const absl::Status& cause) {
  return MakeError(absl::StatusCode::kFailedPrecondition, {.job = Number(job)},
                   absl::StrCat("job ", Number(job), " may have left it half written (",
                                cause.message().substr(0, cause.message().find('\n')), ")"));
}

void Flights::Add(Ticket ticket, Flight&& flight) {
  if (!flight.changes_no_state) ApplyStages(flight, 0, StageCount(flight), &StoredPiece::planned);
  ++flight.lane->jobs;
  flight.lane->last = ticket;
  flight.lane->commits += StageCount(flight);
  if (!flight.plan->may_stall) {
    ++moving_;
    moving_transfer_bytes_ += flight.transfer_bytes;
  }
  if (flight.fetches.empty()) flight.job->ticket = ticket;
  flight.claim->AddRun(ticket, *this);
  flights_.emplace_hint(flights_.end(), ticket, std::move(flight));
}

const Flight* Flights::Find(Ticket ticket) const {
  const auto flight = flights_.find(ticket);
  return flight == flights_.end() ? nullptr : &flight->second;
}

Flight* Flights::Find(Ticket ticket) {
  const auto flight = flights_.find(ticket);
  return flight == flights_.end() ? nullptr : &flight->second;
}

bool Flights::HasStarted(Ticket ticket) const {
  return std::ranges::none_of(flights_.at(ticket).after, std::cref(*this));
}

bool Flights::IsUnderWay(Ticket ticket) const {
  const Flight& flight = flights_.at(ticket);
  return std::ranges::all_of(flight.after, [&](Ticket number) {
    const Flight* earlier = Find(number);
    return earlier == nullptr || (earlier->job == flight.job && HasStarted(number));
  });
}

std::vector<std::shared_ptr<Job>> Flights::StartedJobs() const {
  std::vector<std::shared_ptr<Job>> jobs;
  for (const auto& [ticket, flight] : flights_) {
    if (flight.fetches.empty() && HasStarted(ticket)) jobs.push_back(flight.job);
  }
  return jobs;
}

bool Flights::AnyMayStall(const std::vector<Ticket>& tickets) const {
  return std::ranges::any_of(tickets,
                             [&](Ticket ticket) { return flights_.at(ticket).plan->may_stall; });
}

bool Flights::AnyHoldsBack(const std::vector<Ticket>& tickets) const {
  return std::ranges::any_of(tickets, [&](Ticket ticket) {
    const Flight& flight = flights_.at(ticket);
    return flight.plan->may_stall || flight.runs_alone;
  });
}

void Flights::OnCommitted(Ticket ticket) {
  const auto flight = flights_.find(ticket);
  if (flight == flights_.end() || flight->second.stages_committed + 1 >= StageCount(flight->second))
    return;
  CommitUpTo(flight->second, flight->second.stages_committed + 1);
}

void Flights::OnFinished(const from_worker::Finished& finished) {
  const auto entry = flights_.find(finished.ticket);
  if (entry == flights_.end()) return;
  Flight& flight = entry->second;
  JobStats& stats = flight.job->stats;
  stats.bytes_copied += finished.stats.bytes_copied;
  stats.graphs_built += finished.stats.graphs_built;
  stats.nodes_updated += finished.stats.nodes_updated;
  stats.updates_refused += finished.stats.updates_refused;
  stats.pauses += finished.stats.pauses;
  if (finished.code == 0) return Succeed(finished.ticket);
  const absl::Status& cancellation = flight.job->WhyStopped();
  absl::Status cause = CauseOf(finished);
  if (absl::IsCancelled(cause) && !cancellation.ok()) {
    cause = cancellation;
  } else if (absl::IsCancelled(cause) && flight.stopping) {
    if (finished.stopped) cause = listener_.on_stopped(flight, finished);
    if (!finished.stopped && !finished.started && flight.stages_committed == 0)
      cause = absl::OkStatus();
  }
  Fail({{finished.ticket, cause, finished.started, finished.reached}});
}

void Flights::OnWorkerDeath(const absl::Status& cause) {
  std::vector<Ticket> tickets;
  for (const auto& [ticket, flight] : flights_) tickets.push_back(ticket);
  std::vector<Failure> failures;
  for (const Ticket ticket : tickets) {
    if (!HasStarted(ticket)) continue;
    Flight& flight = flights_.at(ticket);
    const Job& job = *flight.job;
    // Its last emits and signals may have died with the worker.
    const bool has_said_all =
        !flight.plan->may_stall && (!flight.fetches.empty() || job.signals.empty());
    if (Progress(flight) == StageCount(flight) && has_said_all) {
      Succeed(ticket);
      continue;
    }
    CommitUpTo(flight, Progress(flight));
    failures.push_back(
        {ticket, job.cancellation, /*started=*/true, flight.idle_at.value_or(UINT32_MAX)});
  }
  for (Failure& failure : failures) {
    failure.cause.Update(
        Blame(flights_.at(failure.ticket), cause, /*ran_alone=*/failures.size() == 1));
  }
  Fail(failures);
  plans_.ForgetWorker();
}

void Flights::Succeed(Ticket ticket) {
  Flight flight = Remove(ticket, /*breaks_lane=*/false);
  CommitUpTo(flight, StageCount(flight));
  if (!flight.fetches.empty()) return;
  listener_.on_end(*flight.job, {.outputs = TakeOutputs(flight)});
}

void Flights::Fail(const std::vector<Failure>& failures) {
  absl::btree_set<Ticket> gone;
  for (const Failure& failure : failures) gone.insert(failure.ticket);
  absl::btree_set<Ticket> awaited;  // What those came after, and goes on.
  for (const auto& [ticket, flight] : flights_) {
    const auto is_gone = [&](Ticket earlier) { return gone.contains(earlier); };
    if (!gone.contains(ticket) && std::ranges::none_of(flight.after, is_gone)) continue;
    gone.insert(ticket);
    for (const Ticket earlier : flight.after) {
      if (!is_gone(earlier) && flights_.contains(earlier)) awaited.insert(earlier);
    }
  }

  std::vector<std::shared_ptr<Claim>> claims;
  for (const Ticket ticket : gone) claims.push_back(flights_.at(ticket).claim);
  abandoned_.Abandon(
      claims, [&](Ticket ticket) { return gone.contains(ticket); },
      {awaited.begin(), awaited.end()}, *this);

  absl::flat_hash_set<std::shared_ptr<PreparedRun>> runs;
  for (const Ticket ticket : gone) {
    Flight flight = Remove(ticket, /*breaks_lane=*/true);
    if (flight.set_aside && flight.fetches.empty()) flight.set_aside->Swap();
    runs.insert(flight.job->request.run);
    if (const auto failure = std::ranges::find(failures, ticket, &Failure::ticket);
        failure != failures.end() && !failure->cause.ok()) {
      Conclude(std::move(flight), *failure);
    } else if (flight.fetches.empty()) {
      listener_.on_dropped(std::move(flight.job));
    }
  }

  for (const std::shared_ptr<PreparedRun>& run : runs) {
    for (const PreparedRun::Piece& piece : run->pieces)
      piece.stored->planned = piece.stored->committed;
  }
  for (const auto& [ticket, flight] : flights_) {
    ApplyStages(flight, flight.stages_committed, StageCount(flight), &StoredPiece::planned);
  }
}

void Flights::Conclude(Flight flight, const Failure& failure) {
  Job& job = *flight.job;
  if (!flight.fetches.empty()) {
    // The job itself is dropped behind its fetches, and ends then if it is cancelled.
    if (++job.lost_fetches > kMaxLostFetches && job.cancellation.ok())
      job.cancellation = failure.cause;
    return;
  }
  if (failure.started) MarkFailed(flight, failure.cause, failure.reached);
  JobState state = absl::IsCancelled(failure.cause) ? JobState::kCancelled : JobState::kFailed;
  if (absl::IsInvalidArgument(failure.cause) && !failure.started && flight.stages_committed == 0) {
    state = JobState::kRefused;
  }
  listener_.on_end(job, {state, failure.cause});
}

Flight Flights::Remove(Ticket ticket, bool breaks_lane) {
  Flight flight = std::move(flights_.extract(ticket).mapped());
  if (!flight.plan->may_stall) {
    --moving_;
    moving_transfer_bytes_ -= flight.transfer_bytes;
  }
  if (flight.fetches.empty()) flight.job->ticket.reset();
  flight.lane->broken |= breaks_lane;
  if (--flight.lane->jobs == 0 && flight.lane->broken) plans_.DropLane(*flight.plan, *flight.lane);
  return flight;
}

}  // namespace weft
