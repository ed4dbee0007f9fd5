#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "server/protocol/progress_word.h"
#include "server/protocol/worker_channels.h"
#include "server/worker/executor/paced_queue.h"

namespace weft {

// A running job that may stop or fail, so the worker interprets its program. Segments that a device
// can drive are left to the device. No other job uses the execution queue meanwhile.
class FollowedJob {
 public:
  // The references must outlive this object, and `queue` must already be bound for the job.
  FollowedJob(const to_worker::Start& start, const Plan& plan, PacedQueue& queue,
              ProgressWord progress, ChannelToDaemon& channel);

  // Runs the job as far as it can without blocking, and returns its result once it has ended. The
  // execution queue is then idle or poisoned.
  std::optional<absl::Status> Advance();

  void Cancel();
  void Suspend(const to_worker::Suspend& request);
  void AcknowledgeEmits(uint64_t bytes);
  void Wake() { awaiting_ = saving_ = false; }

  // These describe the last Advance. If both are false, the job waits for a message from weftd.
  bool waits_for_queue() const { return marked_; }
  bool moved() const { return moved_; }

  bool started() const { return queue_.issued() != issued_at_commit_; }
  uint32_t reached() const { return reached_; }
  const std::optional<from_worker::Stopped>& stopped() const { return stopped_; }
  uint64_t bytes_copied() const { return bytes_copied_; }
  uint64_t pauses() const { return pauses_; }

 private:
  void SendEmits();
  absl::Status CollectResults();
  bool Suits(const Stop& stop) const;
  bool MustStop() const;
  bool DrivesTowardsAStop() const;
  absl::Status StopHere();
  bool MayCarryOut(const Instruction& next) const;
  std::optional<uint32_t> SegmentToDrive() const;
  absl::Status CarryOut(const Instruction& next);
  absl::Status CarryOutWithValue(const Instruction& next, std::string_view value);
  absl::Status CarryOutOnIdleQueue(const Instruction& next);
  void Mark();
  void CountPause();

  const to_worker::Start& start_;
  const Plan& plan_;
  PacedQueue& queue_;
  ProgressWord progress_;
  ChannelToDaemon& channel_;

  Position position_;
  uint32_t reached_ = 0;  // No instruction from this one on has run.
  uint32_t commits_ = 0;
  absl::Status failure_;

  bool queued_ = false;  // The execution queue has work that no Mark follows.
  bool marked_ = false;
  const Segment* driving_ = nullptr;
  bool fetched_ = false;  // The value that the next instruction needs has been requested.

  std::deque<EmittedValue> unsent_;
  uint64_t unacknowledged_ = 0;
  uint64_t window_ = kEmitWindow;

  bool cancelled_ = false;
  std::optional<to_worker::Suspend> suspension_;
  std::optional<from_worker::Stopped> stopped_;
  bool awaiting_ = false;
  bool saving_ = false;
  bool moved_ = false;
  bool pause_counted_ = false;

  uint64_t issued_at_commit_;
  uint64_t bytes_copied_ = 0;
  uint64_t pauses_ = 0;
};

}  // namespace weft
