#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/plan/devices.h"
#include "core/schedule/slicer.h"
#include "server/worker/backend/backend.h"
#include "server/worker/backend/block_parts.h"
#include "server/worker/backend/step_spans.h"
#include "server/worker/executor/pacer.h"

namespace weft {

// Wraps an ExecutionQueue: defers its work until the Pacer admits it, and cuts blocks into slices
// when other workers may want the turn. Calls mean the same as ExecutionQueue's. An error while
// queueing *stops* the queue for good; see stopped().
class PacedQueue {
 public:
  // `pacer` and `plan` must outlive it. If `prints` is set, it gathers what its kernels print.
  PacedQueue(Pacer& pacer, std::unique_ptr<ExecutionQueue> queue, const Plan& plan, bool prints)
      : pacer_(pacer), queue_(std::move(queue)), plan_(plan), prints_(prints) {}
  PacedQueue(const PacedQueue&) = delete;
  PacedQueue& operator=(const PacedQueue&) = delete;
  ~PacedQueue() { pacer_.Forget(*this); }

  // For calls that need no turn. Use Bind and WaitFor only while holds_back() is false.
  ExecutionQueue& queue() const { return *queue_; }
  bool holds_back() const { return !deferred_.empty() || !stopped_.ok(); }

  void Run(const Position& at) { Submit(RunWork{at}); }
  void Drive(uint32_t segment, const Position& from);
  void Fetch(BufferId buffer) { Submit(FetchWork{buffer}); }
  void Store(uint32_t* word, uint32_t value) { Submit(StoreWork{word, value}); }
  void RunAndStore(const Position& at, uint32_t* word, uint32_t value);
  // A job batch is never deferred: returns false unless it can be issued now. An error here doesn't
  // stop the queue.
  absl::StatusOr<bool> TryJobBatch(uint32_t* word, uint32_t first_value);
  void Mark() { Submit(MarkWork{}); }

  bool ReachedMark();
  absl::Status Failure() { return stopped_.ok() ? queue_->Failure() : stopped_; }
  bool CanDrive(uint32_t segment) const;
  std::optional<EmittedValue> TakeEmit() { return undriven_ ? std::nullopt : queue_->TakeEmit(); }
  DriveResult Driven() const { return undriven_ ? DriveResult{*undriven_} : queue_->Driven(); }

  // Makes an issued Drive end after its current pass.
  void AskToYield();
  // Stops the queue if it has deferred work, and otherwise makes a Drive yield. Stopping queues a
  // Mark.
  void Interrupt(const absl::Status& why);
  const absl::Status& stopped() const { return stopped_; }
  // Accounts for finished work, and returns true if there was any. Call it after a Store has taken
  // effect and before that Store's word is freed.
  bool Collect();

  // The next `steps` steps run one at a time and are timed. Meanwhile the worker follows every
  // loop.
  void Trace(uint64_t steps);
  std::vector<TraceSpan> TakeSpans() { return StepSpans(plan_, std::exchange(timings_, {})); }
  std::string TakePrinted() { return std::exchange(printed_, {}); }
  std::string TakeLastPrinted();  // Call this after a fault.
  uint64_t TakePauses() { return std::exchange(pauses_, 0); }
  // Counts the times that work has gone to a device.
  uint64_t issued() const { return issued_; }

 private:
  friend class Pacer;
  using Time = std::chrono::nanoseconds;

  struct RunWork {
    Position at;
    uint32_t next_part = 0;
  };
  struct DriveWork {
    uint32_t segment;
    Position from;
  };
  struct FetchWork {
    BufferId buffer;
  };
  struct StoreWork {
    uint32_t* word;
    uint32_t value;
  };
  struct MarkWork {};
  using Work = std::variant<RunWork, DriveWork, FetchWork, StoreWork, MarkWork>;

  struct SlicedBlock {
    explicit SlicedBlock(const Block& block) : parts(block), slicer(parts.Follows()) {}
    BlockParts parts;
    Slicer slicer;
    std::map<TimeSlice, std::string> names;
  };
  struct RunningSlice {
    BlockId block;
    TimeSlice slice;
    Slicer::Time estimate;
    Time issued;
    bool traced;
  };

  void Submit(Work work);
  // Issues the next slice of the first Run, or the first Drive, and any work after it that needs no
  // turn.
  void IssueNext(Time slice_length);
  absl::Status IssueWhole(const RunWork& run);
  absl::StatusOr<bool> IssueSlice(RunWork& run, Time length);
  const std::string& NameOfInstructions(uint32_t begin, uint32_t end);
  void IssueWithoutTurn(const Work& work);
  void AwaitFence(const Work& fence);
  void Stop(const absl::Status& why);
  bool CollectSlices();
  bool CollectUntimed();
  void GatherPrinted();
  void YieldIfDue(bool recalled);
  Slicer::Time TimeAhead() const;
  Time slice() const { return pacer_.turns().SliceOn(devices_); }
  bool busy() const { return untimed_ || !running_.empty(); }

  Pacer& pacer_;
  const std::unique_ptr<ExecutionQueue> queue_;
  const Plan& plan_;
  const bool prints_;
  const PlaceSet devices_ = DevicesOf(plan_);

  std::deque<Work> deferred_;  // The first item is always a Run or a Drive.
  absl::Status stopped_;
  std::map<BlockId, SlicedBlock> blocks_;
  std::map<std::pair<uint32_t, uint32_t>, std::string> names_;
  std::deque<RunningSlice> running_;
  Time last_slice_ended_{};

  // True if work other than slices may be running. The fence is the Store or Mark that ends it.
  bool untimed_ = false;
  std::optional<Work> fence_;

  std::optional<Position> undriven_;  // The last Drive's start, until that Drive is issued.
  std::optional<Time> driving_since_;
  std::optional<Time> recalled_at_;
  // After a loop was slow to yield, the worker follows loops itself until this many more blocks in
  // a row have each fitted in one slice.
  uint32_t blocks_to_follow_ = 0;

  bool traced_ = false;
  uint64_t steps_to_trace_ = 0;
  std::vector<StepTiming> timings_;
  bool printing_ = false;  // True while standard output belongs to this queue.
  std::string printed_;
  uint64_t pauses_ = 0;
  uint64_t issued_ = 0;
};

}  // namespace weft
