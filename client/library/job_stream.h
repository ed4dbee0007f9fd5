#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "client/library/internals.h"
#include "client/library/unreported_failures.h"

namespace weft::inline library::detail {

// Guarded by its stream's lock, until it is done.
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
// a result changes threads nowhere. A helper thread reads only where no caller may: while one waits
// for something else that a job can hold up, or has started more jobs than the call can buffer.
class JobStream {
 public:
  explicit JobStream(std::shared_ptr<Session> session) : session_(std::move(session)) {}
  ~JobStream();

  const std::shared_ptr<Session>& session() const { return session_; }
  // For a call that must come after the jobs started so far.
  client::Connection& AfterJobs();

  // Makes a call that reads the data, after the jobs started so far. If one of those spoiled the
  // data and nobody has heard of that, it throws that job's error.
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
  // The id of named data, for the calls here. It is 0 if there is no such data, and also, to save a
  // call, if all the jobs have ended and no failure is unreported.
  uint64_t IdIfInDoubt(const std::string& name);
  // These two need the lock. The first throws the error of an unreported job that spoiled this
  // one's data. The second is for a job that has ended, and prefers its own error.
  void ReportEarlier(const JobState& job);
  void Report(JobState& job);

  void Start(v1::RunRequest& request, std::shared_ptr<JobState> job);
  // These return with the lock held. `ready` is called under it, and must hold once no job is open.
  std::unique_lock<std::mutex> AwaitEnd(JobState& job);
  std::unique_lock<std::mutex> Await(absl::FunctionRef<bool()> ready);
  std::unique_lock<std::mutex> AwaitFor(std::chrono::duration<double> timeout,
                                        absl::FunctionRef<bool()> ready);

 private:
  std::unique_lock<std::mutex> AwaitWriters(uint64_t data, uint64_t last_job);

  // These need the lock.
  void ReadUntil(std::unique_lock<std::mutex>& lock, absl::FunctionRef<bool()> ready);
  void Take(const v1::JobEvent& event);
  void FailAll(const absl::Status& why);
  void CallHelper();

  const std::shared_ptr<Session> session_;
  std::mutex sending_;    // Taken before mutex_.
  v1::JobEvents events_;  // The reading thread's.

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  std::condition_variable helper_called_;
  std::unique_ptr<client::RunStream> call_;
  absl::Status broken_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<JobState>> open_;  // By tag.
  UnreportedFailures unreported_;
  uint64_t open_weight_ = 0;
  uint64_t started_ = 0;
  uint64_t arrived_ = 0;
  bool reading_ = false;
  bool helping_ = false;
  bool closing_ = false;
  std::thread helper_;
};

}  // namespace weft::inline library::detail
