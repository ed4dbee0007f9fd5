// A tenant's jobs, from submission until they drop out of its history.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "server/api/call.h"
#include "server/api/event_log.h"
#include "server/api/runnable_graph.h"

namespace weft::api {

// The stream that started a job. It acknowledges the emits that it is given.
class JobOwner {
 public:
  virtual ~JobOwner() = default;
  virtual void OnEvent(Event event) = 0;
};

class JobTable {
 public:
  explicit JobTable(Engine& engine);
  ~JobTable();

  // The owner gets all the job's events, but a detached job's values are kept for watchers instead.
  void Start(JobOrder order, JobOwner& owner);

  // These two cancel the jobs that are left without a client, but for those that are detached, or
  // that may be in the middle of changing named data.
  void Disown(const JobOwner& owner);
  void EndSession(SessionId session);

  absl::StatusOr<v1::JobInfo> Describe(uint64_t id) const;
  v1::ListJobsResponse List(uint64_t after_id) const;
  // Responds once the job has ended, in whatever way.
  void Cancel(uint64_t id, std::shared_ptr<Responder<v1::JobInfo>> call);
  // Null if there is no such job, which fails the call.
  std::shared_ptr<Handler> Watch(uint64_t id, std::shared_ptr<Responder<v1::JobEvents>> call);

  // Whether some job is waiting for an event.
  bool AnyWaiting() const;

 private:
  struct Job;
  struct Kept;
  class Watcher;

  absl::StatusOr<std::shared_ptr<Job>> Find(uint64_t id) const;
  v1::JobInfo Describe(const Job& job) const;
  void OnEmit(Job& job, TaskId task, std::string bytes);
  void OnFinished(Job& job, JobResult result);
  void Keep(Job& job, Event event);
  void SettleEmits(Job& job);
  void Retire(const Job& job);
  void CancelOrphans(absl::FunctionRef<bool(Job&)> orphaned, std::string_view why);

  Engine& engine_;
  absl::btree_map<uint64_t, std::shared_ptr<Job>> jobs_;
  absl::btree_map<JobId, Job*> unfinished_;
  // Finished jobs, the oldest first. The two are apart so that a busy stream can't push out a
  // result that nobody has fetched.
  std::deque<JobId> history_;
  std::deque<const Job*> detached_history_;
};

}  // namespace weft::api
