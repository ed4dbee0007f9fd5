#pragma once

#include <cstdint>
#include <memory>

#include "server/daemon/tenant/disk.h"
#include "server/daemon/tenant/job_entry.h"

namespace weft::api {

// Reads a job's events for one call, from its log or the disk. Use it only on the tenant's loop.
class JobFeed {
 public:
  // Which of the job's events the feed gives.
  enum class Extent : uint8_t { kAccepted, kAcceptedAndFinished, kAll };
  struct Options {
    Extent extent = Extent::kAll;
    uint64_t after_sequence = 0;
    std::optional<uint64_t> tag;  // Replaces the job's tag in the events.
  };

  // The feed wakes `call` whenever more events may be ready.
  JobFeed(Engine& engine, Disk* disk, std::shared_ptr<JobEntry> job, Options options,
          std::shared_ptr<Responder<v1::JobEvents>> call);
  JobFeed(const JobFeed&) = delete;
  JobFeed& operator=(const JobFeed&) = delete;
  ~JobFeed();

  // Returns the next response, which may be empty. All earlier responses must have been written.
  absl::StatusOr<v1::JobEvents> Next();
  // Whether Next has found that there will be no more.
  bool done() const { return done_; }

  void Wake() { call_->Wake(); }
  // The number of the first event that the feed still needs, or nullopt if it gives no values.
  std::optional<uint64_t> FirstNeeded() const;

 private:
  absl::StatusOr<v1::JobEvents> NextLogged();
  absl::StatusOr<v1::JobEvents> NextStored();
  v1::JobEvents NextEnds();
  absl::Status Dropped() const;

  Engine& engine_;
  Disk* const disk_;
  const std::shared_ptr<JobEntry> job_;
  JobLog& log_;
  Options options_;  // after_sequence advances as stored pages are read.
  const std::shared_ptr<Responder<v1::JobEvents>> call_;
  EventLog::Cursor cursor_;
  uint64_t written_;  // The events before this number have been written.
  bool placed_ = false;
  bool gave_accepted_ = false;
  bool gave_last_ = false;
  bool done_ = false;
  // Non-null while a stored page is being read. It holds the result until Next returns it.
  std::shared_ptr<std::optional<absl::StatusOr<std::optional<store::EventPage>>>> page_;
};

}  // namespace weft::api
