#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/protocol/worker_channels.h"
#include "server/worker/backend/backend.h"
#include "server/worker/executor/followed_job.h"
#include "server/worker/executor/paced_queue.h"
#include "server/worker/executor/slab_table.h"

namespace weft {

// Holds a worker's plans, plan instances and unfinished jobs, and starts each job when it is ready.
// One thread makes every call. Any error that a call returns ends the worker.
//
// A job that can neither stop nor fail is *pipelined*: it is queued whole once the jobs before it
// are queued and expected to end soon. Pipelined jobs that repeat the previous one are queued in
// batches; see ExecutionQueue::RunJobBatch. Any other job waits for those before it to finish, and
// is then *followed*; see FollowedJob.
class Executor {
 public:
  enum class Waiting : uint8_t { kForMessages, kForQueues, kForNothing };

  Executor(Backend& backend, ChannelToDaemon& channel)
      : backend_(backend), channel_(channel), slabs_(backend) {}

  absl::Status Handle(ToWorker message, UniqueFd fd);
  // Reports the jobs that have ended, starts those that are ready, and returns what to wait for.
  absl::StatusOr<Waiting> Advance();
  absl::Status CheckForFaults();
  // Call this when a fault ends the worker, since what a kernel printed may explain the fault.
  void SendLastPrinted();

  // Readable when the worker may have gained or lost the turn; -1 if it takes no turns.
  int bell_fd() { return pacer_.turns().bell_fd(); }
  void AnswerBell() { pacer_.turns().AnswerBell(); }

 private:
  using Time = std::chrono::nanoseconds;
  struct Job;

  struct KnownPlan {
    std::shared_ptr<const Executable> executable;
    // True if the program is only a few Runs and Commits, with a Commit after each Run. Without
    // that Commit nothing would show that the Run had ended, and a recalled turn would never be
    // returned.
    bool straight = false;
    uint32_t commits = 0;
    std::optional<Time> duration;  // Of the last job that was pipelined on this plan instance.
  };

  struct PlanInstance {
    PlanId plan_id{};
    KnownPlan plan;
    std::unique_ptr<PacedQueue> queue;  // Made when its first job is due.
    std::deque<Job*> running;
    std::deque<Job*> waiting;
    bool active = false;  // Whether it is in active_.
    bool broken = false;  // One of its jobs has failed or been dropped.
  };

  struct Job {
    to_worker::Start start;
    std::shared_ptr<PlanInstance> plan_instance;
    bool repeats = false;  // Only its ticket differs from the previous job of its plan instance.
    bool bound = false;
    bool running = false;
    uint64_t issued_before = 0;  // PacedQueue::issued() when the job started running.
    uint64_t printed_bytes = 0;
    std::optional<TraceSpan> building;
    ProgressWord progress;
    uint32_t commits_seen = 0;
    // A pipelined job's expected end, if known, and the time when all jobs before it had finished.
    std::optional<Time> due;
    std::optional<Time> first_since;
    std::optional<FollowedJob> followed;
    from_worker::RunStats stats;
  };

  absl::Status AddPlan(to_worker::AddPlan plan);
  absl::Status Add(to_worker::Start start);
  void Cancel(const to_worker::Cancel& cancel);
  void Suspend(const to_worker::Suspend& suspend);
  Job* Find(Ticket ticket);
  FollowedJob* FindFollowed(Ticket ticket);

  // These return true if they changed anything.
  absl::StatusOr<bool> FinishFirst(PlanInstance& plan_instance);
  absl::StatusOr<bool> StartNext(PlanInstance& plan_instance);
  absl::StatusOr<bool> StartJobBatch(PlanInstance& plan_instance);

  bool Repeats(const Job& job);
  bool HasJobBatch(const PlanInstance& plan_instance);
  bool AllHaveFinished(std::vector<Ticket>& tickets);
  bool AllAreQueued(const std::vector<Ticket>& tickets);
  std::optional<Time> ExpectedStart(const Job& job);
  void ReportLoading(std::optional<Ticket> ticket);
  absl::Status MakeQueue(PlanInstance& plan_instance);
  absl::Status Bind(Job& job);
  void MarkRunning(Job& job);
  absl::Status Queue(Job& job);
  void SendPrinted(Job& job, std::string text);
  void SendTrace(Job& job);
  void Finish(Job& job, const absl::Status& status);
  void DropBehind(Ticket failed);
  void Erase(Job& job);

  Backend& backend_;
  ChannelToDaemon& channel_;
  SlabTable slabs_;
  Pacer pacer_;
  Time now_{};  // As of the last Advance.
  bool keeps_printed_text_ = false;
  absl::flat_hash_map<PlanId, KnownPlan> plans_;
  absl::flat_hash_map<PlanInstanceId, std::shared_ptr<PlanInstance>> plan_instances_;
  std::map<Ticket, Job> jobs_;
  std::vector<std::shared_ptr<PlanInstance>> active_;  // The plan instances that have jobs.
  std::set<Ticket> failed_;                            // Includes dropped jobs.
};

}  // namespace weft
