#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "client/library/internals.h"
#include "client/library/unreported_failures.h"

namespace weft::inline library::detail {

// One job's progress. Its stream's mutex guards all of it until the job is done.
struct JobState {
  client::JobGatherer events;
  std::deque<client::Emit> emits;
  std::vector<SharedBytes> shared;  // Kept while the daemon may use it.
  Footprint footprint;
  uint64_t tag = 0;
  uint64_t weight = 0;
  bool awaited = false;  // Somebody waits for its end, and so will hear of its failure.
  bool arrived = false;  // The daemon has given it its place in the order.
  bool done = false;
};

// All of a client's jobs, on one Run call. Whichever thread waits for a job reads the call, so that
// no result has to pass between threads. A helper thread reads only when no caller can: while a
// caller waits for something else that a job can hold up, or has started more jobs than the call
// can buffer.
class JobStream {
 public:
  explicit JobStream(std::shared_ptr<Session> session) : session_(std::move(session)) {}
  ~JobStream();

  const std::shared_ptr<Session>& session() const { return session_; }
  // Returns the connection once the daemon has received all the jobs started so far.
  client::Connection& AfterJobs();

  // Makes a call that reads the data, after the jobs started so far. If one of those jobs spoiled
  // the data and its failure is unreported, this throws that job's error.
  template <typename Call>
  auto Read(uint64_t data, const Call& call) {
    const uint64_t last_job = LastJob();
    auto result = call(AfterJobs());
    CheckRead(data, last_job);
    return Must(std::move(result));
  }
  // The parts of Read, for a call that reads several data.
  uint64_t LastJob();
  void CheckRead(uint64_t data, uint64_t last_job);
  void NoteOverwritten(uint64_t data);
  // Returns the id of named data, for the methods above. Returns 0 if there is no such data, and
  // also, to save a call, if all the jobs have ended and no failure is unreported.
  uint64_t IdIfInDoubt(const std::string& name);

  void Start(v1::RunRequest& request, std::shared_ptr<JobState> job);

  // Guards the stream, and the state of each of its jobs.
  absl::Mutex& mutex() ABSL_LOCK_RETURNED(mutex_) { return mutex_; }
  // Throws the error of an unreported job that spoiled this job's data, if there is one.
  void ReportEarlier(const JobState& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Throws the error of a job that has ended, or else does as ReportEarlier.
  void Report(JobState& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Both functions release the lock while they wait. `ready` is called with the lock held, and
  // must return true once no job is open.
  void ReadUntil(absl::FunctionRef<bool()> ready) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AwaitFor(std::chrono::duration<double> timeout, absl::FunctionRef<bool()> ready)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

 private:
  void AwaitWriters(uint64_t data, uint64_t last_job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool WaitUntil(std::chrono::steady_clock::time_point deadline, absl::FunctionRef<bool()> ready)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Take(const v1::JobEvent& event) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FailAll(const absl::Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CallHelper() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Session> session_;
  absl::Mutex sending_ ABSL_ACQUIRED_BEFORE(mutex_);  // Keeps requests in the order of their tags.
  v1::JobEvents events_;  // Only the thread that has set reading_ uses this.

  absl::Mutex mutex_;
  absl::CondVar changed_;
  absl::CondVar helper_called_;
  // The first job sets this with the lock held. Threads then send and receive without the lock.
  std::unique_ptr<client::RunStream> call_;
  absl::Status broken_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint64_t, std::shared_ptr<JobState>> open_
      ABSL_GUARDED_BY(mutex_);  // By tag.
  UnreportedFailures unreported_ ABSL_GUARDED_BY(mutex_);
  uint64_t open_weight_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t started_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t arrived_ ABSL_GUARDED_BY(mutex_) = 0;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool helping_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread helper_;  // Started with the lock held, and joined by the destructor.
};

}  // namespace weft::inline library::detail
