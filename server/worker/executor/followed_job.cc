#include "server/worker/executor/followed_job.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "server/worker/backend/program.h"

namespace weft {
namespace {

// Keeps a loop that never waits from monopolising the thread.
constexpr int kInstructionsPerAdvance = 4096;

std::optional<BufferId> ValueNeededBy(const Instruction& next) {
  if (const auto* jump = std::get_if<instruction::JumpIfClear>(&next)) return jump->flag;
  if (const auto* load = std::get_if<instruction::Load>(&next)) return load->value;
  if (const auto* emit = std::get_if<instruction::Emit>(&next)) return emit->value;
  return std::nullopt;
}

}  // namespace

FollowedJob::FollowedJob(const to_worker::Start& start, const Plan& plan, PacedQueue& queue,
                         ProgressWord progress, ChannelToDaemon& channel)
    : start_(start),
      plan_(plan),
      queue_(queue),
      progress_(progress),
      channel_(channel),
      position_(StartOf(plan)),
      unacknowledged_(start.unacknowledged_bytes),
      issued_at_commit_(queue.issued()) {
  std::copy_n(start.counters.begin(), std::min(start.counters.size(), position_.counters.size()),
              position_.counters.begin());
}

void FollowedJob::Cancel() {
  cancelled_ = true;
  queue_.Interrupt(absl::CancelledError("the job was cancelled"));
}

void FollowedJob::Suspend(const to_worker::Suspend& request) {
  if (std::exchange(suspension_, request)) return;
  // Widen the emit window, because the job must reach a stop however slow its client is.
  window_ = unacknowledged_ + kEmitsHeldByADevice;
  for (const EmittedValue& value : unsent_) window_ += value.bytes.size() + kEmitOverhead;
}

void FollowedJob::AcknowledgeEmits(uint64_t bytes) {
  unacknowledged_ -= std::min(bytes, unacknowledged_);
}

std::optional<absl::Status> FollowedJob::Advance() {
  moved_ = false;
  for (int count = 0; count < kInstructionsPerAdvance; ++count) {
    if (absl::IsAborted(queue_.stopped())) return queue_.stopped();
    if (marked_ && queue_.ReachedMark()) failure_.Update(CollectResults());
    SendEmits();
    if (DrivesTowardsAStop()) queue_.AskToYield();
    if (marked_) return std::nullopt;

    const bool ended = position_.next == plan_.program.size();
    const bool stops = MustStop();
    if (stops && !queued_) return StopHere();
    if (!ended && !stops && MayCarryOut(plan_.program[position_.next])) {
      failure_ = CarryOut(plan_.program[position_.next]);
    } else if (queued_) {
      Mark();
    } else if (!unsent_.empty() && !cancelled_) {
      CountPause();
      return std::nullopt;
    } else if (ended || !failure_.ok()) {
      return failure_;
    } else if (cancelled_) {
      return absl::CancelledError("the job was cancelled");
    } else {
      if (!awaiting_ && !saving_) CountPause();
      return std::nullopt;
    }
  }
  return std::nullopt;
}

void FollowedJob::SendEmits() {
  while (unacknowledged_ <= window_) {
    std::optional<EmittedValue> value;
    if (!unsent_.empty()) {
      value = std::move(unsent_.front());
      unsent_.pop_front();
    } else if (driving_ != nullptr) {
      value = queue_.TakeEmit();
    }
    if (!value) return;
    unacknowledged_ += value->bytes.size() + kEmitOverhead;
    channel_.Queue(from_worker::Emitted{start_.ticket, value->task, std::move(value->bytes)});
  }
}

// Needs an idle execution queue. Returns the queue's failure, if any.
absl::Status FollowedJob::CollectResults() {
  marked_ = false;
  if (const Segment* segment = std::exchange(driving_, nullptr)) {
    while (std::optional<EmittedValue> value = queue_.TakeEmit()) {
      unsent_.push_back(*std::move(value));
    }
    DriveResult result = queue_.Driven();
    position_ = std::move(result.position);
    bytes_copied_ += result.bytes_copied;
    reached_ = std::max(reached_, position_.next);
    // The device may have run the whole body of each loop that encloses this position.
    for (uint32_t at = position_.next; at < segment->end; ++at) {
      const auto* pass = std::get_if<instruction::NextPass>(&plan_.program[at]);
      if (pass != nullptr && pass->target <= position_.next) reached_ = std::max(reached_, at);
    }
  }
  return queue_.Failure();
}

bool FollowedJob::Suits(const Stop& stop) const {
  return suspension_ && (suspension_->keeps_variables || !stop.needs_variables);
}

bool FollowedJob::MustStop() const {
  if (!suspension_ || cancelled_ || saving_ || !failure_.ok()) return false;
  const Stop* stop = plan_.StopAt(position_.next - (awaiting_ ? 1 : 0));
  return stop != nullptr && Suits(*stop) &&
         (!stop->after_pass || position_.counters[stop->point.loops - 1] > 0);
}

bool FollowedJob::DrivesTowardsAStop() const {
  if (!suspension_ || driving_ == nullptr) return false;
  const auto first = std::ranges::lower_bound(plan_.stops, driving_->begin, {}, &Stop::instruction);
  const auto end = std::ranges::lower_bound(plan_.stops, driving_->end, {}, &Stop::instruction);
  return std::any_of(first, end, [&](const Stop& stop) { return stop.after_pass && Suits(stop); });
}

absl::Status FollowedJob::StopHere() {
  window_ = UINT64_MAX;
  SendEmits();
  stopped_ = {position_.next - (awaiting_ ? 1 : 0), position_.counters, awaiting_};
  return absl::CancelledError("the job was suspended");
}

bool FollowedJob::MayCarryOut(const Instruction& next) const {
  if (!failure_.ok() || !unsent_.empty() || awaiting_ || saving_) return false;
  if (cancelled_) return !queued_ && std::holds_alternative<instruction::Commit>(next);
  if (SegmentToDrive()) return !queued_;
  return !queued_ || ValueNeededBy(next) ||
         HoldsAny<instruction::ResetCounter, instruction::JumpIfCounted, instruction::Jump,
                  instruction::NextPass>(next);
}

std::optional<uint32_t> FollowedJob::SegmentToDrive() const {
  const auto segment = std::ranges::upper_bound(plan_.segments, position_.next, {}, &Segment::end);
  const uint32_t index = segment - plan_.segments.begin();
  if (segment == plan_.segments.end() || position_.next < segment->begin ||
      !queue_.CanDrive(index) ||
      std::holds_alternative<instruction::Fail>(plan_.program[position_.next])) {
    return std::nullopt;
  }
  return index;
}

absl::Status FollowedJob::CarryOut(const Instruction& next) {
  moved_ = true;
  pause_counted_ = false;
  if (const std::optional<uint32_t> segment = SegmentToDrive()) {
    fetched_ = false;
    driving_ = &plan_.segments[*segment];
    queue_.Drive(*segment, position_);
    Mark();
    return absl::OkStatus();
  }
  if (FollowJump(plan_, start_.parameters, position_)) return absl::OkStatus();
  const std::optional<BufferId> value = ValueNeededBy(next);
  if (!value) return CarryOutOnIdleQueue(next);
  if (std::exchange(fetched_, false)) return CarryOutWithValue(next, queue_.queue().Fetched());
  fetched_ = true;
  queue_.Fetch(*value);
  Mark();
  return absl::OkStatus();
}

absl::Status FollowedJob::CarryOutWithValue(const Instruction& next, std::string_view value) {
  if (const auto* jump = std::get_if<instruction::JumpIfClear>(&next)) {
    FollowFlag(*jump, value, position_);
  } else if (const auto* load = std::get_if<instruction::Load>(&next)) {
    FollowLoad(*load, value, position_);
  } else {
    unsent_.push_back({std::get<instruction::Emit>(next).task, std::string(value)});
    ++position_.next;
  }
  return absl::OkStatus();
}

absl::Status FollowedJob::CarryOutOnIdleQueue(const Instruction& next) {
  if (const auto* run = std::get_if<instruction::Run>(&next)) {
    queued_ = true;
    bytes_copied_ += plan_.blocks[run->block].bytes_copied;
    queue_.Run(position_);
    reached_ = std::max(reached_, position_.next + 1);
  } else if (const auto* fail = std::get_if<instruction::Fail>(&next)) {
    return Problem(plan_, fail->problem);
  } else if (const auto* evaluate = std::get_if<instruction::Evaluate>(&next)) {
    WEFT_RETURN_IF_ERROR(Verify(plan_, *evaluate, start_.parameters, position_));
  } else if (const auto* signal = std::get_if<instruction::Signal>(&next)) {
    channel_.Queue(from_worker::Signalled{start_.ticket, signal->event});
  } else if (const auto* await = std::get_if<instruction::Await>(&next)) {
    awaiting_ = true;
    channel_.Queue(from_worker::Awaiting{start_.ticket, await->event, reached_});
  } else if (const auto* save = std::get_if<instruction::Save>(&next)) {
    saving_ = true;
    channel_.Queue(from_worker::Saving{start_.ticket, save->index});
  } else if (std::holds_alternative<instruction::Commit>(next)) {
    std::atomic_ref(*progress_.word).store(progress_.base + ++commits_);
    if (position_.next + 1 < plan_.program.size()) {
      issued_at_commit_ = queue_.issued();
      channel_.Queue(from_worker::Committed{start_.ticket});
    }
  } else {
    return CarryOutWithValue(next, "");
  }
  ++position_.next;
  return absl::OkStatus();
}

void FollowedJob::Mark() {
  queue_.Mark();
  queued_ = false;
  marked_ = true;
}

void FollowedJob::CountPause() {
  if (!std::exchange(pause_counted_, true)) ++pauses_;
}

}  // namespace weft
