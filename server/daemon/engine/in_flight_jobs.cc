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

size_t PhaseCount(const InFlightJob& sent) { return sent.plan->planned.phases.size(); }

// The worker wrote this count, so it can't be trusted.
uint32_t Progress(const InFlightJob& sent) {
  const ProgressWord progress{reinterpret_cast<uint32_t*>(sent.progress->data()),
                              sent.progress_base};
  return std::min<uint32_t>(progress.Passed(), PhaseCount(sent));
}

void ApplyPhases(const InFlightJob& sent, size_t begin, size_t end,
                 PieceState StoredPiece::* state) {
  const PreparedRun& run = sent.job->run();
  for (size_t phase = begin; phase < end; ++phase) {
    for (const Fetch& fetch : std::span(sent.fetches).first(sent.coherence_fetches))
      (run.pieces[fetch.piece].stored->*state).CopiedTo(fetch.to);
    for (const StateChange& change : sent.plan->planned.phases[phase]) {
      change.ApplyTo(run.pieces[change.piece].stored->*state);
    }
  }
}

void CommitUpTo(InFlightJob& sent, uint32_t phases) {
  if (sent.set_aside && phases < PhaseCount(sent)) return;
  const PreparedRun& run = sent.job->run();
  if (!sent.changes_no_state) {
    ApplyPhases(sent, sent.phases_committed, phases, &StoredPiece::committed);
    for (size_t phase = sent.phases_committed; phase < phases; ++phase) {
      for (const StateChange& change : sent.plan->planned.phases[phase]) {
        if (change.written) run.uses[run.pieces[change.piece].array].data->NoteChange();
      }
    }
  }
  if (phases > 0 && sent.fetches.empty()) sent.job->request.progress.half_written.clear();
  sent.phases_committed = std::max(sent.phases_committed, phases);
}

// What the phase under way may have written holds neither its old value nor its new one.
void MarkFailed(const InFlightJob& sent, const absl::Status& cause, uint32_t reached) {
  if (sent.set_aside || sent.phases_committed == PhaseCount(sent)) return;
  const PreparedRun& run = sent.job->run();
  const absl::Status failure = HalfWrittenBy(sent.job->id, cause);
  for (const StateChange& change : sent.plan->planned.phases[sent.phases_committed]) {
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

void InFlightJobs::Add(Ticket ticket, InFlightJob&& sent) {
  if (!sent.changes_no_state) ApplyPhases(sent, 0, PhaseCount(sent), &StoredPiece::planned);
  ++sent.plan_instance->jobs;
  sent.plan_instance->last = ticket;
  sent.plan_instance->commits += PhaseCount(sent);
  if (!sent.plan->may_stall) {
    ++moving_;
    moving_transfer_bytes_ += sent.transfer_bytes;
  }
  if (sent.fetches.empty()) {
    sent.job->ticket = ticket;
    sent.job->MoveTo(Job::State::kInFlight);
  }
  sent.claim->AddRun(ticket, *this);
  in_flight_.emplace_hint(in_flight_.end(), ticket, std::move(sent));
}

bool InFlightJobs::HasStarted(Ticket ticket) const {
  return std::ranges::none_of(in_flight_.at(ticket).after, std::cref(*this));
}

bool InFlightJobs::IsUnderWay(Ticket ticket) const {
  const InFlightJob& sent = in_flight_.at(ticket);
  return std::ranges::all_of(sent.after, [&](Ticket number) {
    const InFlightJob* earlier = Find(number);
    return earlier == nullptr || (earlier->job == sent.job && HasStarted(number));
  });
}

std::vector<std::shared_ptr<Job>> InFlightJobs::StartedJobs() const {
  std::vector<std::shared_ptr<Job>> jobs;
  for (const auto& [ticket, sent] : in_flight_) {
    if (sent.fetches.empty() && HasStarted(ticket)) jobs.push_back(sent.job);
  }
  return jobs;
}

bool InFlightJobs::AnyMayStall(const std::vector<Ticket>& tickets) const {
  return std::ranges::any_of(tickets,
                             [&](Ticket ticket) { return in_flight_.at(ticket).plan->may_stall; });
}

bool InFlightJobs::AnyHoldsBack(const std::vector<Ticket>& tickets) const {
  return std::ranges::any_of(tickets, [&](Ticket ticket) {
    const InFlightJob& sent = in_flight_.at(ticket);
    return sent.plan->may_stall || sent.runs_alone;
  });
}

void InFlightJobs::OnCommitted(Ticket ticket) {
  InFlightJob* sent = Find(ticket);
  if (sent != nullptr && sent->phases_committed + 1 < PhaseCount(*sent))
    CommitUpTo(*sent, sent->phases_committed + 1);
}

void InFlightJobs::OnFinished(const from_worker::Finished& finished) {
  const auto entry = in_flight_.find(finished.ticket);
  if (entry == in_flight_.end()) return;
  InFlightJob& sent = entry->second;
  JobStats& stats = sent.job->stats;
  stats.bytes_copied += finished.stats.bytes_copied;
  stats.graphs_built += finished.stats.graphs_built;
  stats.nodes_updated += finished.stats.nodes_updated;
  stats.updates_refused += finished.stats.updates_refused;
  stats.pauses += finished.stats.pauses;
  if (listener_.on_finished(sent, finished)) return Fail({{finished.ticket}});
  if (finished.code == 0) return Succeed(finished.ticket);
  const absl::Status& cancellation = sent.job->WhyStopped();
  absl::Status cause = finished.failed_check
                           ? Explain(sent.job->run().graph(), *finished.failed_check)
                           : CauseOf(finished);
  if (absl::IsCancelled(cause) && !cancellation.ok()) {
    cause = cancellation;
  } else if (absl::IsCancelled(cause) && sent.stopping) {
    if (finished.stopped) cause = listener_.on_stopped(sent, finished);
    if (!finished.stopped && !finished.started && sent.phases_committed == 0)
      cause = absl::OkStatus();
  }
  Fail({{finished.ticket, cause, finished.started, finished.reached}});
}

void InFlightJobs::OnWorkerDeath(const absl::Status& cause) {
  std::vector<Ticket> tickets;
  for (const auto& [ticket, sent] : in_flight_) tickets.push_back(ticket);
  std::vector<Failure> failures;
  for (const Ticket ticket : tickets) {
    if (!HasStarted(ticket)) continue;
    InFlightJob& sent = in_flight_.at(ticket);
    const Job& job = *sent.job;
    // Its last emits and signals may have died with the worker.
    const bool has_said_all =
        !sent.plan->may_stall && (!sent.fetches.empty() || job.signals.empty());
    if (Progress(sent) == PhaseCount(sent) && has_said_all) {
      Succeed(ticket);
      continue;
    }
    CommitUpTo(sent, Progress(sent));
    failures.push_back(
        {ticket, job.cancellation, /*started=*/true, sent.idle_at.value_or(UINT32_MAX)});
  }
  for (Failure& failure : failures) {
    failure.cause.Update(
        Blame(in_flight_.at(failure.ticket), cause, /*ran_alone=*/failures.size() == 1));
  }
  Fail(failures);
  plans_.ForgetWorker();
}

void InFlightJobs::Succeed(Ticket ticket) {
  InFlightJob sent = Remove(ticket, /*retires_instance=*/false);
  CommitUpTo(sent, PhaseCount(sent));
  if (!sent.fetches.empty()) return;
  listener_.on_end(*sent.job, {.outputs = TakeOutputs(sent)});
}

void InFlightJobs::Fail(const std::vector<Failure>& failures) {
  absl::btree_set<Ticket> gone;
  for (const Failure& failure : failures) gone.insert(failure.ticket);
  absl::btree_set<Ticket> awaited;  // The surviving jobs that those came after.
  for (const auto& [ticket, sent] : in_flight_) {
    const auto is_gone = [&](Ticket earlier) { return gone.contains(earlier); };
    if (!gone.contains(ticket) && std::ranges::none_of(sent.after, is_gone)) continue;
    gone.insert(ticket);
    for (const Ticket earlier : sent.after) {
      if (!is_gone(earlier) && in_flight_.contains(earlier)) awaited.insert(earlier);
    }
  }

  std::vector<std::shared_ptr<Claim>> claims;
  for (const Ticket ticket : gone) claims.push_back(in_flight_.at(ticket).claim);
  abandoned_.Abandon(
      claims, [&](Ticket ticket) { return gone.contains(ticket); },
      {awaited.begin(), awaited.end()}, *this);

  absl::flat_hash_set<std::shared_ptr<PreparedRun>> runs;
  for (const Ticket ticket : gone) {
    InFlightJob sent = Remove(ticket, /*retires_instance=*/true);
    if (sent.set_aside && sent.fetches.empty()) sent.set_aside->Swap();
    runs.insert(sent.job->request.run);
    if (const auto failure = std::ranges::find(failures, ticket, &Failure::ticket);
        failure != failures.end() && !failure->cause.ok()) {
      Conclude(std::move(sent), *failure);
    } else if (sent.fetches.empty()) {
      listener_.on_dropped(std::move(sent.job));
    }
  }

  for (const std::shared_ptr<PreparedRun>& run : runs) {
    for (const PreparedRun::Piece& piece : run->pieces)
      piece.stored->planned = piece.stored->committed;
  }
  for (const auto& [ticket, sent] : in_flight_) {
    ApplyPhases(sent, sent.phases_committed, PhaseCount(sent), &StoredPiece::planned);
  }
}

void InFlightJobs::Conclude(InFlightJob sent, const Failure& failure) {
  Job& job = *sent.job;
  if (!sent.fetches.empty()) {
    // The job itself is dropped behind its fetches, and ends then if it is cancelled.
    if (++job.lost_fetches > kMaxLostFetches && job.cancellation.ok())
      job.cancellation = failure.cause;
    return;
  }
  if (failure.started) MarkFailed(sent, failure.cause, failure.reached);
  JobState state = absl::IsCancelled(failure.cause) ? JobState::kCancelled : JobState::kFailed;
  if (absl::IsInvalidArgument(failure.cause) && !failure.started && sent.phases_committed == 0) {
    state = JobState::kRefused;
  }
  listener_.on_end(job, {state, failure.cause});
}

InFlightJob InFlightJobs::Remove(Ticket ticket, bool retires_instance) {
  InFlightJob sent = std::move(in_flight_.extract(ticket).mapped());
  if (!sent.plan->may_stall) {
    --moving_;
    moving_transfer_bytes_ -= sent.transfer_bytes;
  }
  if (sent.fetches.empty()) {
    sent.job->ticket.reset();
    if (sent.job->state == Job::State::kInFlight) sent.job->MoveTo(Job::State::kQueued);
  }
  sent.plan_instance->retiring |= retires_instance;
  if (--sent.plan_instance->jobs == 0 && sent.plan_instance->retiring)
    plans_.DropPlanInstance(*sent.plan, *sent.plan_instance);
  return sent;
}

}  // namespace weft
