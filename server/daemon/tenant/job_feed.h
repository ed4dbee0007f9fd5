// A reader's place in a job's log.
#pragma once

#include <cstdint>
#include <memory>

#include "server/daemon/tenant/disk.h"
#include "server/daemon/tenant/job_entry.h"

namespace weft::api {

class JobFeed {
 public:
  enum class Extent : uint8_t { kAccepted, kAcceptedAndFinished, kAll };
  struct Options {
    Extent extent = Extent::kAll;
    uint64_t after_sequence = 0;
    std::optional<uint64_t> tag;  // In place of the job's.
  };

  // `call` is woken whenever there may be more.
  JobFeed(Engine& engine, Disk* disk, std::shared_ptr<JobEntry> job, Options options,
          std::shared_ptr<Responder<v1::JobEvents>> call);
  JobFeed(const JobFeed&) = delete;
  JobFeed& operator=(const JobFeed&) = delete;
  ~JobFeed();

  // One response's worth, which may be nothing. All that it gave before must have been written.
  absl::StatusOr<v1::JobEvents> Next();
  // Whether Next has found that there will be no more.
  bool done() const { return done_; }

  void Wake() { call_->Wake(); }
  // The number of the first event that this still needs; nothing if it needs no values.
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
  Options options_;  // Its after_sequence moves on with the stored pages.
  const std::shared_ptr<Responder<v1::JobEvents>> call_;
  EventLog::Cursor cursor_;
  uint64_t written_;  // The events before this one.
  bool placed_ = false;
  bool gave_accepted_ = false;
  bool gave_last_ = false;
  bool done_ = false;
  // While a page is being read, and until it is given. It is set on the loop.
  std::shared_ptr<std::optional<absl::StatusOr<std::optional<store::EventPage>>>> page_;
};

}  // namespace weft::api
