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

// A worker's plans, plan instances and unfinished jobs. Any error that it returns ends the worker.
//
// A job that can neither stop nor fail is *pipelined*: it is queued whole on its plan instance as
// soon as those before it are, and are soon to end. Any other is *followed*, once those before it
// have finished. Pipelined jobs that only repeat the one before go in rounds; see
// PlanInstance::RunRound.
class Executor {
 public:
  enum class Waiting : uint8_t { kForMessages, kForQueues, kForNothing };

  Executor(Backend& backend, ChannelToDaemon& channel)
      : backend_(backend), channel_(channel), slabs_(backend) {}

  absl::Status Handle(ToWorker message, UniqueFd fd);
  // Reports what has ended, and starts what can start.
  absl::StatusOr<Waiting> Advance();
  absl::Status CheckForFaults();
  // For when a fault ends the worker: what a kernel printed may say why.
  void SendLastPrinted();

  // Readable when the worker's turn may have come or gone; -1 for none.
  int bell_fd() { return pacer_.turn().bell_fd(); }
  void AnswerBell() { pacer_.turn().AnswerBell(); }

 private:
  using Time = std::chrono::nanoseconds;
  struct Job;

  struct KnownPlan {
    std::shared_ptr<const Executable> executable;
    // Its program is a few Runs and Commits. A Commit follows each Run, or nothing would show that
    // the Run had ended, and a turn that was recalled just then would never be given back.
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
    uint64_t issued_before = 0;  // By its plan instance.
    uint64_t printed_bytes = 0;
    std::optional<TraceSpan> building;
    ProgressWord progress;
    uint32_t commits_seen = 0;
    // For a pipelined job: when it should end, if that is known, and when all before it had.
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

  // These say whether they changed anything.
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
  std::vector<std::shared_ptr<PlanInstance>> active_;  // Those with jobs.
  std::set<Ticket> failed_;                            // Or dropped.
};

}  // namespace weft
