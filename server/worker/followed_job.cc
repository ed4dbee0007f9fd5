#include "server/worker/followed_job.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "server/backend/program.h"

namespace weft {
namespace {

// So that a loop with nothing to wait for can't keep the thread.
constexpr int kInstructionsPerTurn = 4096;

template <typename... Kinds>
bool Is(const Instruction& next) {
  return (std::holds_alternative<Kinds>(next) || ...);
}

std::optional<BufferId> ValueNeededBy(const Instruction& next) {
  if (const auto* jump = std::get_if<instruction::JumpIfClear>(&next)) return jump->flag;
  if (const auto* emit = std::get_if<instruction::Emit>(&next)) return emit->value;
  return std::nullopt;
}

}  // namespace

FollowedJob::FollowedJob(const to_worker::Start& start, const Plan& plan, PacedLane& lane,
                         ProgressWord progress, ChannelToDaemon& channel)
    : start_(start),
      plan_(plan),
      lane_(lane),
      progress_(progress),
      channel_(channel),
      position_(StartOf(plan)),
      issued_at_commit_(lane.issued()) {}

void FollowedJob::Cancel() {
  cancelled_ = true;
  lane_.Interrupt(absl::CancelledError("the job was cancelled"));
}

void FollowedJob::AcknowledgeEmits(uint64_t bytes) {
  unacknowledged_ -= std::min(bytes, unacknowledged_);
}

std::optional<absl::Status> FollowedJob::Advance() {
  moved_ = false;
  for (int turn = 0; turn < kInstructionsPerTurn; ++turn) {
    if (absl::IsAborted(lane_.stopped())) return lane_.stopped();
    if (marked_ && lane_.ReachedMark()) failure_.Update(Settle());
    SendEmits();
    if (marked_) return std::nullopt;

    const bool ended = position_.next == plan_.program.size();
    if (!ended && MayCarryOut(plan_.program[position_.next])) {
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
      if (!awaiting_) CountPause();
      return std::nullopt;
    }
  }
  return std::nullopt;
}

void FollowedJob::SendEmits() {
  while (unacknowledged_ <= kEmitWindow) {
    std::optional<EmittedValue> value;
    if (!unsent_.empty()) {
      value = std::move(unsent_.front());
      unsent_.pop_front();
    } else if (driving_) {
      value = lane_.TakeEmit();
    }
    if (!value) return;
    unacknowledged_ += value->bytes.size() + kEmitOverhead;
    channel_.Queue(from_worker::Emitted{start_.ticket, value->task, std::move(value->bytes)});
  }
}

// Takes in what the lane has done, now that it is idle.
absl::Status FollowedJob::Settle() {
  marked_ = false;
  if (std::exchange(driving_, false)) {
    while (std::optional<EmittedValue> value = lane_.TakeEmit()) {
      unsent_.push_back(*std::move(value));
    }
    DriveResult result = lane_.Driven();
    position_ = std::move(result.position);
    bytes_copied_ += result.bytes_copied;
  }
  return lane_.Failure();
}

bool FollowedJob::MayCarryOut(const Instruction& next) const {
  if (!failure_.ok() || !unsent_.empty() || awaiting_) return false;
  if (cancelled_) return !queued_ && Is<instruction::Commit>(next);
  if (SegmentToDrive()) return !queued_;
  return !queued_ || ValueNeededBy(next) ||
         Is<instruction::ResetCounter, instruction::JumpIfCounted, instruction::Jump,
            instruction::NextPass>(next);
}

std::optional<uint32_t> FollowedJob::SegmentToDrive() const {
  const auto segment = std::ranges::upper_bound(plan_.segments, position_.next, {}, &Segment::end);
  const uint32_t index = segment - plan_.segments.begin();
  if (segment == plan_.segments.end() || position_.next < segment->begin ||
      !lane_.CanDrive(index) || Is<instruction::Fail>(plan_.program[position_.next])) {
    return std::nullopt;
  }
  return index;
}

absl::Status FollowedJob::CarryOut(const Instruction& next) {
  moved_ = true;
  pause_counted_ = false;
  if (const std::optional<uint32_t> segment = SegmentToDrive()) {
    fetched_ = false;
    driving_ = true;
    lane_.Drive(*segment, position_);
    Mark();
    return absl::OkStatus();
  }
  if (FollowJump(plan_, start_.parameters, position_)) return absl::OkStatus();
  const std::optional<BufferId> value = ValueNeededBy(next);
  if (!value) return CarryOutOnIdleLane(next);
  if (std::exchange(fetched_, false)) return CarryOutWithValue(next, lane_.lane().Fetched());
  fetched_ = true;
  lane_.Fetch(*value);
  Mark();
  return absl::OkStatus();
}

absl::Status FollowedJob::CarryOutWithValue(const Instruction& next, std::string_view value) {
  if (const auto* jump = std::get_if<instruction::JumpIfClear>(&next)) {
    FollowFlag(*jump, value, position_);
  } else {
    unsent_.push_back({std::get<instruction::Emit>(next).task, std::string(value)});
    ++position_.next;
  }
  return absl::OkStatus();
}

absl::Status FollowedJob::CarryOutOnIdleLane(const Instruction& next) {
  if (const auto* run = std::get_if<instruction::Run>(&next)) {
    queued_ = true;
    bytes_copied_ += plan_.blocks[run->block].bytes_copied;
    lane_.Run(position_);
  } else if (const auto* fail = std::get_if<instruction::Fail>(&next)) {
    return Problem(plan_, fail->problem);
  } else if (const auto* signal = std::get_if<instruction::Signal>(&next)) {
    channel_.Queue(from_worker::Signalled{start_.ticket, signal->event});
  } else if (const auto* await = std::get_if<instruction::Await>(&next)) {
    awaiting_ = true;
    channel_.Queue(from_worker::Awaiting{start_.ticket, await->event});
  } else if (Is<instruction::Commit>(next)) {
    std::atomic_ref(*progress_.word).store(progress_.base + ++commits_);
    if (position_.next + 1 < plan_.program.size()) {
      issued_at_commit_ = lane_.issued();
      channel_.Queue(from_worker::Committed{start_.ticket});
    }
  } else {
    return CarryOutWithValue(next, "");
  }
  ++position_.next;
  return absl::OkStatus();
}

void FollowedJob::Mark() {
  lane_.Mark();
  queued_ = false;
  marked_ = true;
}

void FollowedJob::CountPause() {
  if (!std::exchange(pause_counted_, true)) ++pauses_;
}

}  // namespace weft
