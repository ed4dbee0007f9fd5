// A tenant's jobs, from submission until they drop out of its history.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "server/daemon/tenant/job_entry.h"
#include "server/daemon/tenant/job_feed.h"
#include "server/daemon/tenant/job_trace.h"
#include "server/daemon/tenant/quota_checks.h"

namespace weft::state {
class Progress;
}

namespace weft::api {

class GraphCatalog;

// By JobState's number.
using JobCounts = std::array<uint64_t, v1::JobState_ARRAYSIZE>;

// With a disk, a kept job is there before it is said to be accepted, is marked before it starts,
// and has its result there, with its changes to named data, before it is said to have finished.
class JobRegistry {
 public:
  // The last three are null without a state directory.
  JobRegistry(Engine& engine, QuotaChecks& quota_checks, NameTable& data, Disk* disk,
              CommitQueue* commits, SavedData* saved);
  ~JobRegistry();

  // Whether it would take this order now. It makes room on disk for a kept one.
  absl::Status CheckNew(const JobOrder& order);
  // For an order that isn't kept. The owner gets all the job's events.
  void Start(JobOrder&& order, JobOwner& owner);
  JobId StartKept(JobOrder order);
  // The job in the history that has this idempotency key.
  std::optional<JobId> FindKey(const std::string& key) const;

  // These two cancel the jobs that are left without a client, but for those that are kept, or that
  // may be in the middle of changing named data.
  void Disown(const JobOwner& owner);
  void EndSession(SessionId session);

  absl::StatusOr<v1::JobInfo> Describe(uint64_t id) const;
  v1::ListJobsResponse List(uint64_t after_id) const;
  // The first `most` unfinished jobs, and then the last `most` finished ones, the newest first.
  std::vector<v1::JobInfo> Recent(size_t most) const;
  // Null once no job or cache has it.
  std::shared_ptr<const Program> ProgramOf(uint64_t id) const;
  // Null unless it is among the last few jobs that were traced.
  const v1::Trace* TraceOf(uint64_t id) const { return traces_.Find(id); }
  // Responds once the job has ended, in whatever way.
  void Cancel(uint64_t id, std::shared_ptr<Responder<v1::JobInfo>> call);
  absl::StatusOr<std::unique_ptr<JobFeed>> Follow(uint64_t id, JobFeed::Options options,
                                                  std::shared_ptr<Responder<v1::JobEvents>> call);

  // Frees this many bytes of the disk from the history, or none if that has too few. Results that
  // were watched go first.
  void DropResults(uint64_t bytes);
  // Forgets the finished jobs whose emits are in memory and have been watched.
  void DropWatchedEmits();

  // Whether some job is waiting for an event, or is suspended.
  bool AnyWaiting() const;
  uint64_t unfinished() const { return unfinished_.size(); }
  const JobCounts& finished_counts() const { return finished_counts_; }
  uint64_t last_id() const { return last_id_; }

  // For a daemon's start, in job_recovery.cc. It blocks. Queued and suspended jobs go back in the
  // queue, unless their data was lost. Once `stopping` says so it returns false, and leaves the
  // rest on disk as they are.
  bool Restore(const store::TenantStore::Contents& contents, GraphCatalog& graphs,
               absl::FunctionRef<bool()> stopping);

  // The rest is in job_suspension.cc.

  // Responds once the job is suspended, and on disk if there is one, or has ended.
  void Suspend(uint64_t id, std::shared_ptr<Responder<v1::JobInfo>> call);
  void Resume(uint64_t id, std::shared_ptr<Responder<v1::JobInfo>> call);

  // A stop goes through these in order.
  void RefuseNew() { draining_ = true; }
  bool draining() const { return draining_; }
  // Holds the first queued job that is on disk, and all that are queued behind it. Returns whether
  // there were any. No operation on data may be waiting, since it would never get its turn.
  bool ParkQueued();
  // Suspends the running jobs that are on disk and that nobody is waiting for.
  void ParkUnattended();
  // Whether some job will finish, start or be suspended, if it is only given time.
  bool AnyActive() const;
  // Suspends all the jobs that are on disk, and interrupts the others.
  void ParkAll();
  // Interrupts those that aren't suspended by now.
  void InterruptStragglers();
  bool AllAreSuspended() const;
  // Stores all named data, and the suspended jobs with theirs. `done` is told whether nothing of
  // either was lost.
  void StoreAll(Engine::Done<bool> done);

 private:
  // What a job takes on disk beside its order or its values.
  static constexpr uint64_t kRowBytes = 256;

  absl::StatusOr<std::shared_ptr<JobEntry>> Find(uint64_t id) const;
  v1::JobInfo Describe(const JobEntry& job) const;
  std::shared_ptr<JobEntry> Submit(JobOrder&& order);
  void Insert(std::shared_ptr<JobEntry> job);
  void Deliver(JobEntry& job, Event event);
  void Observe(JobEntry& job, JobOrder& order);
  void OnEmit(JobEntry& job, TaskId task, std::string bytes);
  void OnFinished(JobEntry& job, JobResult&& result);
  void Publish(JobEntry& job);
  void Retire(JobEntry& job);
  void Forget(JobEntry& job);
  void CountOnDisk(JobEntry& job, uint64_t bytes);
  void CancelOrphans(absl::FunctionRef<bool(JobEntry&)> orphaned, std::string_view why);

  void OnSave(const JobEntry& job, std::vector<std::pair<DataRef, Snapshot>> arrays,
              SavedData::Done done);

  void StoreOrder(const std::shared_ptr<JobEntry>& job, std::shared_ptr<const GraphOrigin> origin,
                  std::string options);
  Hold StartMarker(JobEntry& job);
  void CaptureChanges(JobEntry& job, EventLoop::Work go);
  CommitQueue::Change ResultRows(const JobEntry& job) const;
  void StoreResult(JobEntry& job);
  void StoreChangesAlone(const std::shared_ptr<JobEntry>& job, const absl::Status& why);
  void FailForUnsavedChanges(JobEntry& job, const absl::Status& why);
  absl::StatusOr<JobOrder> RebuildOrder(const store::JobRecord& record, GraphCatalog& graphs,
                                        const state::Progress& progress);
  absl::StatusOr<std::vector<v1::JobEvent>> StoredEvents(uint64_t id);
  absl::Status Requeue(const store::JobRecord& record, const v1::JobInfo& info,
                       GraphCatalog& graphs);
  void EndUnfinished(const store::JobRecord& record, const v1::JobInfo& info, absl::Status error);

  static Suspension& SuspensionOf(JobEntry& job);
  absl::Status CheckSuspendable(const JobEntry& job) const;
  void Park(JobEntry& job);
  void OnSuspended(JobEntry& job);
  void AnswerSuspenders(JobEntry& job, const absl::Status& status);
  std::vector<SavedData::SaveRequest> ArraysOf(JobEntry& job, const JobProgress& progress);
  CommitQueue::Change SuspensionRows(JobEntry& job, const JobProgress& progress);
  void StoreSuspension(const std::shared_ptr<JobEntry>& job);
  void StoreParked(Engine::Done<bool> done);

  Engine& engine_;
  QuotaChecks& quota_checks_;
  NameTable& data_;
  Disk* const disk_;
  CommitQueue* const commits_;
  SavedData* const saved_;
  absl::btree_map<uint64_t, std::shared_ptr<JobEntry>> jobs_;
  absl::btree_map<JobId, JobEntry*> unfinished_;
  absl::flat_hash_map<std::string, JobId> keys_;
  // Finished jobs, the oldest first. The two are apart so that a busy stream can't push out a
  // result that nobody has fetched.
  std::deque<JobId> history_;
  std::deque<JobEntry*> kept_history_;
  RecentTraces traces_;
  JobCounts finished_counts_{};
  uint64_t last_id_ = 0;
  bool draining_ = false;
  bool interrupting_ = false;
  bool lost_work_ =
      false;  // The stop has interrupted a job that is on disk, or failed to store one.
};

}  // namespace weft::api
