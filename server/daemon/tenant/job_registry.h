// A tenant's jobs, from submission until they drop out of its history.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "server/daemon/tenant/job_entry.h"
#include "server/daemon/tenant/job_feed.h"
#include "server/daemon/tenant/quota_checks.h"
#include "server/daemon/tenant/time_sheet.h"

namespace weft::state {
class Progress;
}

namespace weft::api {

class GraphCatalog;

// Counts of jobs, indexed by JobState.
using JobCounts = std::array<uint64_t, v1::JobState_ARRAYSIZE>;

// Use it only on the tenant's loop. With a state directory, a kept job (see JobEntry::kept) is
// stored before clients see it accepted, and is marked on disk before it starts. Its result and its
// changes to named data are stored before clients see it finished.
class JobRegistry {
 public:
  // `disk`, `commits` and `saved` are null without a state directory.
  // While `drained` is true, new jobs are refused.
  JobRegistry(Engine& engine, QuotaChecks& quota_checks, TimeSheet& time_sheet, NameTable& data,
              Disk* disk, CommitQueue* commits, SavedData* saved, const std::atomic<bool>& drained);

  // Checks that the order may be started now. For a kept order it also makes room on disk.
  absl::Status CheckNew(const JobOrder& order);
  // Starts an order that isn't kept. The owner gets all the job's events.
  void Start(JobOrder&& order, JobOwner& owner);
  // Starts a kept order. Use Follow to read its events.
  JobId StartKept(JobOrder order);
  // Finds the job, finished or not, that has this idempotency key.
  std::optional<JobId> FindKey(const std::string& key) const;

  // Disown and EndSession cancel the jobs that are left without a client. They spare kept jobs, and
  // jobs that may be partway through changing named data.
  void Disown(const JobOwner& owner);
  void EndSession(SessionId session);

  absl::StatusOr<v1::JobInfo> Describe(uint64_t id) const;
  v1::ListJobsResponse List(uint64_t after_id, bool only_unfinished) const;
  // Responds with what the job has printed, as far as that is still kept.
  void ReadLog(uint64_t id, std::shared_ptr<Responder<v1::JobLog>> call) const;
  const JobEntry* FindUnfinished(JobId id) const;
  // Returns the first `most` unfinished jobs, and then the last `most` finished ones, newest first.
  std::vector<v1::JobInfo> Recent(size_t most) const;
  // Returns null once no job or cache holds the job's program.
  std::shared_ptr<const Program> ProgramOf(uint64_t id) const;
  // Returns null unless the job is among the last few that were traced.
  const v1::Trace* TraceOf(uint64_t id) const;
  // Cancels the job, and responds once it has ended in any state.
  void Cancel(uint64_t id, std::string_view why, std::shared_ptr<Responder<v1::JobInfo>> call);
  // Cancels every job that isn't suspended.
  void CancelAll(const absl::Status& why);
  absl::StatusOr<std::unique_ptr<JobFeed>> Follow(uint64_t id, JobFeed::Options options,
                                                  std::shared_ptr<Responder<v1::JobEvents>> call);

  // Drops finished jobs to free `bytes` of the disk, or drops none if they can't free that much.
  // Results that have been watched go first.
  void DropResults(uint64_t bytes);
  // Forgets the finished jobs whose emits are in memory and have been watched.
  void DropWatchedEmits();

  // Whether some job is waiting for an event, or is suspended.
  bool AnyWaiting() const;
  uint64_t unfinished() const { return unfinished_.size(); }
  const JobCounts& finished_counts() const { return finished_counts_; }
  uint64_t last_id() const { return last_id_; }

  // Recovers the jobs of an earlier daemon, and blocks meanwhile. Queued and suspended jobs return
  // to the queue unless their data was lost. If `stopping` returns true, Restore returns false and
  // leaves the remaining jobs untouched on disk.
  bool Restore(const store::TenantStore::Contents& contents, GraphCatalog& graphs,
               absl::FunctionRef<bool()> stopping);

  // The remaining public functions are in job_suspension.cc.

  // Responds once the job has ended, or is suspended and, with a state directory, stored.
  void Suspend(uint64_t id, std::shared_ptr<Responder<v1::JobInfo>> call);
  void Resume(uint64_t id, std::shared_ptr<Responder<v1::JobInfo>> call);

  // A shutdown calls the rest in order. To park a job is to suspend it for the next daemon.
  void RefuseNew() { draining_ = true; }
  bool draining() const { return draining_; }
  // Parks the first queued job that is on disk, and all jobs queued behind it. Returns whether it
  // parked any. No operation on data may be pending, since it could wait for ever behind them.
  bool ParkQueued();
  // Parks the running jobs that are on disk and have no watcher.
  void ParkUnattended();
  // Whether some job will start, finish or become suspended without any outside event.
  bool AnyActive() const;
  // Parks all the jobs that are on disk, and interrupts the others.
  void ParkAll();
  // Interrupts the jobs that aren't suspended yet.
  void InterruptStragglers();
  bool AllAreSuspended() const;
  // Stores all named data and the suspended jobs. `done` gets true if nothing was lost.
  void StoreAll(Done<bool> done);

 private:
  // The disk space that a job takes in addition to its order or its values.
  static constexpr uint64_t kRowBytes = 256;

  absl::StatusOr<std::shared_ptr<JobEntry>> Find(uint64_t id) const;
  v1::JobInfo Describe(const JobEntry& job) const;
  std::shared_ptr<JobEntry> Submit(JobOrder&& order);
  void Insert(std::shared_ptr<JobEntry> job);
  void Deliver(JobEntry& job, Event event);
  void Observe(JobEntry& job, JobOrder& order);
  void KeepPrinted(JobEntry& job, std::string_view text);
  void OnEmit(JobEntry& job, TaskId task, std::string bytes);
  void OnFinished(JobEntry& job, JobResult&& result);
  void Publish(JobEntry& job);
  void Retire(JobEntry& job);
  void Forget(JobEntry& job);
  void CountOnDisk(JobEntry& job, uint64_t bytes) { quota_checks_.Recount(job.disk_bytes, bytes); }
  void CancelOrphans(absl::FunctionRef<bool(JobEntry&)> orphaned, std::string_view why);

  void StoreOrder(const std::shared_ptr<JobEntry>& job, std::shared_ptr<const GraphOrigin> origin,
                  std::string options);
  Hold StartMarker(JobEntry& job);
  void CaptureChanges(JobEntry& job, EventLoop::Work go);
  CommitQueue::Change ResultRows(const JobEntry& job) const;
  void StoreResult(JobEntry& job);
  void StoreChangesAlone(const std::shared_ptr<JobEntry>& job, const absl::Status& why);
  absl::StatusOr<JobOrder> RebuildOrder(const store::JobRecord& record, GraphCatalog& graphs,
                                        const state::Progress& progress);
  absl::StatusOr<std::vector<v1::JobEvent>> StoredEvents(uint64_t id);
  absl::Status Requeue(const store::JobRecord& record, const v1::JobInfo& info,
                       GraphCatalog& graphs);
  void EndUnfinished(const store::JobRecord& record, const v1::JobInfo& info, absl::Status error);

  absl::Status CheckSuspendable(const JobEntry& job) const;
  void Park(JobEntry& job);
  void OnSuspended(JobEntry& job);
  void AnswerSuspenders(JobEntry& job, const absl::Status& status);
  std::vector<SavedData::SaveRequest> ArraysOf(JobEntry& job, const JobProgress& progress);
  void StoreSuspension(const std::shared_ptr<JobEntry>& job);
  void StoreParked(Done<bool> done);

  Engine& engine_;
  QuotaChecks& quota_checks_;
  TimeSheet& time_sheet_;
  NameTable& data_;
  Disk* const disk_;
  CommitQueue* const commits_;
  SavedData* const saved_;
  const std::atomic<bool>& drained_;
  absl::btree_map<uint64_t, std::shared_ptr<JobEntry>> jobs_;
  absl::btree_map<JobId, JobEntry*> unfinished_;
  absl::flat_hash_map<std::string, JobId> keys_;
  // Finished jobs, oldest first. Kept jobs have their own list, so that a busy stream can't push
  // out a result that nobody has fetched.
  std::deque<JobId> history_;
  std::deque<JobEntry*> kept_history_;
  std::deque<std::pair<uint64_t, v1::Trace>> traces_;  // The first message of each, by job id.
  std::deque<JobId> printers_;  // The jobs that have a JobEntry::printed, oldest first.
  JobCounts finished_counts_{};
  uint64_t last_id_ = 0;
  bool draining_ = false;
  bool interrupting_ = false;
  // Whether the shutdown has interrupted a job that is on disk, or failed to store one.
  bool lost_work_ = false;
};

}  // namespace weft::api
