#include "server/worker/executor/paced_queue.h"

#include <algorithm>

#include "server/protocol/progress_word.h"
#include "server/worker/backend/printed.h"
#include "server/worker/executor/profiler_range.h"

namespace weft {
namespace {

constexpr uint32_t kShortBlocksToDriveAgain = 256;
// A loop that takes longer than this many slices to yield counts as slow.
constexpr int kSlicesToYield = 3;
// What a loop prints is seen only once the loop stops, so such a loop is made to yield regularly.
constexpr std::chrono::milliseconds kLongestDriveThatPrints{50};

}  // namespace

void PacedQueue::Drive(uint32_t segment, const Position& from) {
  undriven_ = from;
  Submit(DriveWork{segment, from});
}

void PacedQueue::RunAndStore(const Position& at, uint32_t* word, uint32_t value) {
  if (!stopped_.ok()) return;
  if (deferred_.empty()) pacer_.backlog_.push_back(this);
  deferred_.emplace_back(RunWork{at});
  deferred_.emplace_back(StoreWork{word, value});
  pacer_.Pump();
}

absl::StatusOr<bool> PacedQueue::TryJobBatch(uint32_t* word, uint32_t first_value) {
  if (holds_back() || !pacer_.backlog_.empty() || slice() > Time(0) || !pacer_.MayIssue(*this)) {
    return false;
  }
  ++issued_;
  const ProfilerRange range(NameOfInstructions(0, 1).c_str());
  WEFT_RETURN_IF_ERROR(queue_->RunJobBatch(word, first_value));
  AwaitFence(StoreWork{word, first_value + ExecutionQueue::kJobsPerBatch - 1});
  return true;
}

bool PacedQueue::ReachedMark() {
  if (!deferred_.empty() || !queue_->ReachedMark()) return false;
  Collect();
  return true;
}

bool PacedQueue::CanDrive(uint32_t segment) const {
  return queue_->CanDrive(segment) && !traced_ && (blocks_to_follow_ == 0 || slice() == Time(0));
}

void PacedQueue::Interrupt(const absl::Status& why) {
  if (!deferred_.empty()) {
    std::erase(pacer_.backlog_, this);
    Stop(why);
  } else {
    AskToYield();
  }
}

void PacedQueue::AskToYield() {
  if (driving_since_) queue_->AskToYield();
}

void PacedQueue::Trace(uint64_t steps) {
  steps_to_trace_ = steps;
  traced_ = steps > 0;
}

void PacedQueue::Submit(Work work) {
  if (!stopped_.ok()) return;
  if (!deferred_.empty()) {
    deferred_.push_back(std::move(work));
  } else if (HoldsAny<RunWork, DriveWork>(work)) {
    deferred_.push_back(std::move(work));
    pacer_.backlog_.push_back(this);
    pacer_.Pump();
  } else {
    IssueWithoutTurn(work);
  }
}

void PacedQueue::IssueNext(Time slice_length) {
  ++issued_;
  printing_ = prints_;
  absl::StatusOr<bool> done = true;
  auto* run = std::get_if<RunWork>(&deferred_.front());
  if (run != nullptr && (slice_length > Time(0) || traced_ || run->next_part > 0)) {
    done = IssueSlice(*run, slice_length);
  } else {
    untimed_ = true;
    fence_.reset();
    const auto* drive = std::get_if<DriveWork>(&deferred_.front());
    const Segment whole =
        run ? Segment{run->at.next, run->at.next + 1} : plan_.segments[drive->segment];
    const ProfilerRange range(NameOfInstructions(whole.begin, whole.end).c_str());
    const absl::Status status = run ? IssueWhole(*run) : queue_->Drive(drive->segment, drive->from);
    if (!status.ok()) {
      done = status;
    } else if (drive != nullptr) {
      undriven_.reset();
      driving_since_ = SteadyNow();
    }
  }
  if (!done.ok()) return Stop(done.status());
  if (!*done) return;
  deferred_.pop_front();
  while (!deferred_.empty() && !HoldsAny<RunWork, DriveWork>(deferred_.front())) {
    const Work work = std::move(deferred_.front());
    deferred_.pop_front();
    IssueWithoutTurn(work);
  }
}

// Also issues the Store that follows the Run, if there is one.
absl::Status PacedQueue::IssueWhole(const RunWork& run) {
  const auto* store = deferred_.size() > 1 ? std::get_if<StoreWork>(&deferred_[1]) : nullptr;
  if (store == nullptr) return queue_->Run(run.at);
  WEFT_RETURN_IF_ERROR(queue_->RunAndStore(run.at, store->word, store->value));
  AwaitFence(*store);
  deferred_.erase(deferred_.begin() + 1);
  return absl::OkStatus();
}

// Returns true if this was the block's last slice.
absl::StatusOr<bool> PacedQueue::IssueSlice(RunWork& run, Time length) {
  const BlockId id = std::get<instruction::Run>(plan_.program[run.at.next]).block;
  if (plan_.blocks[id].steps.empty()) return true;
  SlicedBlock& block = blocks_.try_emplace(id, plan_.blocks[id]).first->second;
  const TimeSlice all = block.parts.All();
  const Slicer::Time longest = length > Time(0)
                                   ? Slicer::Time(std::max(length, queue_->ShortestSlice()))
                                   : Slicer::Time::max();
  const TimeSlice slice = traced_ ? block.parts.OfStep(block.parts.StepAt(run.next_part))
                                  : block.slicer.Next(run.next_part, longest);
  std::string& name = block.names[slice];
  if (name.empty()) {
    const uint32_t first = block.parts.StepAt(slice.begin);
    const uint32_t count = block.parts.StepAt(slice.end - 1) + 1 - first;
    name = NameOf(plan_, std::span(plan_.blocks[id].steps).subspan(first, count));
  }
  const ProfilerRange range(name.c_str());
  WEFT_RETURN_IF_ERROR(queue_->RunSlice(run.at, slice));
  const Slicer::Time estimate = traced_ ? Slicer::Time(0) : block.slicer.Estimate(slice);
  running_.push_back({id, slice, estimate, SteadyNow(), traced_});
  run.next_part = slice.end;

  if (traced_) traced_ = --steps_to_trace_ > 0;
  if (blocks_to_follow_ > 0) {
    blocks_to_follow_ = slice == all ? blocks_to_follow_ - 1 : kShortBlocksToDriveAgain;
  }
  return slice.end == all.end;
}

// Names a range of instructions after its first block.
const std::string& PacedQueue::NameOfInstructions(uint32_t begin, uint32_t end) {
  std::string& name = names_[{begin, end}];
  for (uint32_t at = begin; name.empty() && at < end; ++at) {
    if (const auto* run = std::get_if<instruction::Run>(&plan_.program[at])) {
      name = NameOf(plan_, plan_.blocks[run->block].steps);
      if (end - begin > 1) name = "loops and branches from " + name;
    }
  }
  return name;
}

void PacedQueue::IssueWithoutTurn(const Work& work) {
  absl::Status status;
  if (const auto* fetch = std::get_if<FetchWork>(&work)) {
    status = queue_->Fetch(fetch->buffer);
  } else {
    const auto* store = std::get_if<StoreWork>(&work);
    status = store != nullptr ? queue_->Store(store->word, store->value) : queue_->Mark();
    AwaitFence(work);
  }
  if (!status.ok()) Stop(status);
}

// The job's next work may depend on the fence, so the turn is kept until the fence is reached.
void PacedQueue::AwaitFence(const Work& fence) {
  untimed_ = true;
  fence_ = fence;
  pacer_.NoteBusy(*this);
}

void PacedQueue::Stop(const absl::Status& why) {
  deferred_.clear();
  stopped_.Update(why);
  AwaitFence(MarkWork{});
  // Without a Mark, queued work could outlast its job, so failing to queue one ends the worker.
  if (const absl::Status marked = queue_->Mark(); !marked.ok() && !absl::IsAborted(stopped_)) {
    stopped_ = absl::AbortedError(marked.message());
  }
}

bool PacedQueue::Collect() {
  const bool slices = CollectSlices();
  if (!CollectUntimed() && !slices) return false;
  if (!busy()) GatherPrinted();
  return true;
}

void PacedQueue::GatherPrinted() {
  if (!std::exchange(printing_, false)) return;
  queue_->FlushPrinted();
  printed_ += TakePrintedText();
}

std::string PacedQueue::TakeLastPrinted() {
  GatherPrinted();
  return TakePrinted();
}

bool PacedQueue::CollectSlices() {
  const size_t before = running_.size();
  while (!running_.empty()) {
    const std::optional<Time> took = queue_->TakeSliceTime();
    if (!took) break;
    const RunningSlice& done = running_.front();
    SlicedBlock& block = blocks_.at(done.block);
    last_slice_ended_ = SteadyNow();
    if (done.traced) {
      const Time end = std::min(done.issued + *took, last_slice_ended_);
      timings_.push_back(
          {done.block, StepId{block.parts.StepAt(done.slice.begin)}, end - *took, end});
    } else {
      block.slicer.Record(done.slice, *took);
    }
    running_.pop_front();
  }
  return running_.size() != before;
}

bool PacedQueue::CollectUntimed() {
  if (!untimed_ || !fence_) return false;
  const auto* store = std::get_if<StoreWork>(&*fence_);
  const bool reached = store != nullptr ? ProgressWord{store->word, store->value - 1}.Passed() > 0
                                        : queue_->ReachedMark();
  if (!reached) return false;
  if (recalled_at_ &&
      SteadyNow() - *recalled_at_ > kSlicesToYield * std::max(slice(), queue_->ShortestSlice())) {
    blocks_to_follow_ = kShortBlocksToDriveAgain;
  }
  untimed_ = false;
  fence_.reset();
  driving_since_.reset();
  recalled_at_.reset();
  return true;
}

void PacedQueue::YieldIfDue(bool recalled) {
  if (!driving_since_) return;
  if (recalled && !recalled_at_) recalled_at_ = SteadyNow();
  if (recalled || (prints_ && SteadyNow() - *driving_since_ > kLongestDriveThatPrints)) {
    queue_->AskToYield();
  }
}

Slicer::Time PacedQueue::TimeAhead() const {
  Slicer::Time ahead{};
  for (const RunningSlice& slice : running_) ahead += slice.estimate;
  if (running_.empty()) return ahead;
  const RunningSlice& first = running_.front();
  const Slicer::Time spent = SteadyNow() - std::max(first.issued, last_slice_ended_);
  return ahead - std::min(spent, first.estimate);
}

}  // namespace weft
