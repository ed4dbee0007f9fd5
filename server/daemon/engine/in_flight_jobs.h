#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "server/daemon/engine/job.h"

namespace weft {

// An atomic job writes new instances of its pieces. These are the old ones, until it has
// succeeded, and after a failure the new ones, which its fetches may still be filling.
struct SetAside {
  struct Piece {
    StoredPiece* stored = nullptr;
    std::vector<std::shared_ptr<Allocation>> instances;
  };
  std::vector<Piece> pieces;

  void Swap() {
    for (Piece& piece : pieces) std::swap(piece.instances, piece.stored->instances);
  }
};

// A job, or the fetches in front of it, from when the worker is told to start it until it is over.
struct InFlightJob {
  std::shared_ptr<Job> job;
  std::shared_ptr<CachedPlan> plan;
  PlanInstance* plan_instance = nullptr;
  std::shared_ptr<Claim> claim;
  std::vector<Ticket> after;   // With the one before it in its plan instance.
  std::vector<Fetch> fetches;  // Only an in-flight job of fetches has any.
  // The fetches after these fill an atomic job's new instances, which changes no state.
  size_t coherence_fetches = 0;
  std::shared_ptr<SetAside> set_aside;
  bool changes_no_state = false;
  std::shared_ptr<Allocation> progress;
  uint32_t progress_base = 0;
  // For each input and then each output that has bytes: the job's own memory, or the client's.
  absl::InlinedVector<std::shared_ptr<Allocation>, 2> transfers;
  uint64_t transfer_bytes = 0;  // Of its own.
  uint32_t phases_committed = 0;
  bool runs_alone = false;  // Nothing that uses its data may be sent to the worker behind it.
  bool stopping = false;    // The worker has been asked to suspend it.
  bool saving = false;      // It is idle at a Save.
  // While it is idle at an await: Finished::reached, as it is now.
  std::optional<uint32_t> idle_at;
  // The event whose signal it took at its last await.
  std::optional<std::string> taken_signal;
};

// Why data that a job didn't finish writing is failed.
absl::Status HalfWrittenBy(JobId job, const absl::Status& cause);

// What is with the worker. Adding an in-flight job moves planned state ahead, its progress moves
// committed state, and its failure takes planned state back.
class InFlightJobs {
 public:
  struct Listener {
    absl::AnyInvocable<void(Job&, JobResult)> on_end;
    // It goes back to the queue: it has been suspended, or what it came after has failed.
    absl::AnyInvocable<void(std::shared_ptr<Job>)> on_dropped;
    // It has been suspended, and still has its memory. An error fails it.
    absl::AnyInvocable<absl::Status(InFlightJob&, const from_worker::Finished&)> on_stopped;
  };

  InFlightJobs(PlanCache& plans, Listener listener)
      : plans_(plans), listener_(std::move(listener)) {}

  Ticket NextTicket() { return Ticket{++tickets_}; }
  void Add(Ticket ticket, InFlightJob&& sent);

  bool operator()(Ticket ticket) const { return in_flight_.contains(ticket); }  // An IsUnfinished.
  const InFlightJob* Find(Ticket ticket) const;
  InFlightJob* Find(Ticket ticket);
  // Whether all that it comes after is done.
  bool HasStarted(Ticket ticket) const;
  // The same, or it is only behind its own fetches, which have started.
  bool IsUnderWay(Ticket ticket) const;
  Ticket Oldest(Ticket or_else) const {
    return in_flight_.empty() ? or_else : in_flight_.begin()->first;
  }
  bool empty() const { return in_flight_.empty(); }
  std::vector<std::shared_ptr<Job>> StartedJobs() const;
  // Whether a client can keep one of these, and so its memory, for ever.
  bool AnyMayStall(const std::vector<Ticket>& tickets) const;
  // Whether a job that comes after these has to wait in the queue, where it takes up nothing.
  bool AnyHoldsBack(const std::vector<Ticket>& tickets) const;
  // Of those that end without a client's help.
  size_t moving() const { return moving_; }
  uint64_t moving_transfer_bytes() const { return moving_transfer_bytes_; }

  void OnCommitted(Ticket ticket);
  void OnFinished(const from_worker::Finished& finished);
  void OnWorkerDeath(const absl::Status& cause);

 private:
  void Succeed(Ticket ticket);
  // Fails some in-flight jobs, drops all that come after them, and plans again from what is left.
  struct Failure {
    Ticket ticket{};
    absl::Status cause;  // OK if it has only been suspended.
    bool started = false;
    uint32_t reached = UINT32_MAX;
  };
  void Fail(const std::vector<Failure>& failures);
  void Conclude(InFlightJob sent, const Failure& failure);
  InFlightJob Remove(Ticket ticket, bool breaks_plan_instance);

  PlanCache& plans_;
  Listener listener_;
  std::map<Ticket, InFlightJob> in_flight_;  // A B-tree would move them about.
  AbandonedClaims abandoned_;
  uint64_t tickets_ = 0;
  size_t moving_ = 0;
  uint64_t moving_transfer_bytes_ = 0;
};

}  // namespace weft
