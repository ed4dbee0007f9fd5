#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "server/daemon/engine/job.h"

namespace weft {

// An atomic job writes to new instances of its pieces, and this keeps the old ones until it has
// succeeded. After a failure they are swapped back, and this keeps the new ones, which the job's
// fetches may still be filling.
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

// A job that has been sent to the worker and has not finished. The fetches that bring a job's data
// to its devices are sent in front of it, as an InFlightJob of their own.
struct InFlightJob {
  std::shared_ptr<Job> job;
  std::shared_ptr<CachedPlan> plan;
  PlanInstance* plan_instance = nullptr;
  std::shared_ptr<Claim> claim;
  std::vector<Ticket> after;   // It includes the previous job of its plan instance.
  std::vector<Fetch> fetches;  // Empty for the job itself.
  // So many fetches make a copy valid. The rest fill an atomic job's new instances.
  size_t coherence_fetches = 0;
  std::shared_ptr<SetAside> set_aside;
  bool changes_no_state = false;
  std::shared_ptr<Allocation> progress;
  uint32_t progress_base = 0;
  // The memory of each input and then each output that has bytes: the job's own, or the client's.
  absl::InlinedVector<std::shared_ptr<Allocation>, 2> transfers;
  uint64_t transfer_bytes = 0;  // The part of that which is the job's own.
  absl::Time sent_at;
  uint32_t phases_committed = 0;
  bool runs_alone = false;  // Later users of its data must wait in the queue.
  bool stopping = false;    // The worker has been asked to suspend it.
  bool saving = false;      // It is idle at a Save.
  // While it is idle at an await, this is how far it has got, as in Finished::reached.
  std::optional<uint32_t> idle_at;
  // The event whose signal it took at its last await.
  std::optional<std::string> taken_signal;
};

// The error for data that a job didn't finish writing.
absl::Status HalfWrittenBy(JobId job, const absl::Status& cause);

// The jobs that the worker has. Adding one moves its data's planned state ahead, its progress moves
// the committed state, and its failure takes the planned state back.
class InFlightJobs {
 public:
  struct Listener {
    absl::AnyInvocable<void(Job&, JobResult)> on_end;
    // The job goes back to the queue: it was suspended, or a job that it came after has failed.
    absl::AnyInvocable<void(std::shared_ptr<Job>)> on_dropped;
    // The job has stopped for a suspension, and still has its memory. An error fails it.
    absl::AnyInvocable<absl::Status(InFlightJob&, const from_worker::Finished&)> on_stopped;
    // Returns true if the job did nothing, and is to be tried again with another plan.
    absl::AnyInvocable<bool(InFlightJob&, const from_worker::Finished&)> on_finished;
  };

  InFlightJobs(PlanCache& plans, Listener listener)
      : plans_(plans), listener_(std::move(listener)) {}

  Ticket NextTicket() { return Ticket{++tickets_}; }
  void Add(Ticket ticket, InFlightJob&& sent);

  bool operator()(Ticket ticket) const { return in_flight_.contains(ticket); }  // Claims ask this.
  // Returns null if the job has finished.
  auto* Find(this auto& self, Ticket ticket) {
    const auto sent = self.in_flight_.find(ticket);
    return sent == self.in_flight_.end() ? nullptr : &sent->second;
  }
  // True if every job that this one comes after has finished.
  bool HasStarted(Ticket ticket) const;
  // True also if it waits only for its own fetches, and they have started.
  bool IsUnderWay(Ticket ticket) const;
  Ticket Oldest(Ticket or_else) const {
    return in_flight_.empty() ? or_else : in_flight_.begin()->first;
  }
  bool empty() const { return in_flight_.empty(); }
  void ForEach(absl::FunctionRef<void(const InFlightJob&)> visit) const {
    for (const auto& [ticket, sent] : in_flight_) visit(sent);
  }
  std::vector<std::shared_ptr<Job>> StartedJobs() const;
  // True if a client can keep one of these jobs, and so its memory, for ever.
  bool AnyMayStall(const std::vector<Ticket>& tickets) const;
  // True if a job that comes after these must wait in the queue, where it holds no memory.
  bool AnyHoldsBack(const std::vector<Ticket>& tickets) const;
  // These two count only the jobs that end without a client's help.
  size_t moving() const { return moving_; }
  uint64_t moving_transfer_bytes() const { return moving_transfer_bytes_; }

  void OnCommitted(Ticket ticket);
  void OnFinished(const from_worker::Finished& finished);
  void OnWorkerDeath(const absl::Status& cause);

 private:
  void Succeed(Ticket ticket);
  struct Failure {
    Ticket ticket{};
    absl::Status cause;  // OK if the job was only suspended.
    bool started = false;
    uint32_t reached = UINT32_MAX;
  };
  // Fails these jobs, drops all that come after them, and recomputes the planned state.
  void Fail(const std::vector<Failure>& failures);
  void Conclude(InFlightJob sent, const Failure& failure);
  InFlightJob Remove(Ticket ticket, bool retires_instance);

  PlanCache& plans_;
  Listener listener_;
  std::map<Ticket, InFlightJob> in_flight_;  // A B-tree would move them about.
  AbandonedClaims abandoned_;
  uint64_t tickets_ = 0;
  size_t moving_ = 0;
  uint64_t moving_transfer_bytes_ = 0;
};

}  // namespace weft
