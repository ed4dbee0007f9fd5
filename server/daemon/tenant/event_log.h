// Job events that are waiting to be sent. Values are split into chunks only as they are sent.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <variant>

#include "server/daemon/engine/engine.h"
#include "weft/v1/job.pb.h"

namespace weft::api {

// What a JobInfo reports of a job, apart from its id.
struct Outcome {
  JobState state = JobState::kRefused;
  absl::Status error;
  JobStats stats;
  uint64_t kernels_compiled = 0;

  std::string name;
  bool detached = false;
  absl::Time submitted;
  absl::Time finished;
};

// FromSubmission fills in only the fields that are known when the job is submitted.
void FromSubmission(uint64_t job, const Outcome& outcome, v1::JobInfo& info);
void FromOutcome(uint64_t job, const Outcome& outcome, v1::JobInfo& info);

void FromStats(const JobStats& stats, v1::JobStats& message);
JobStats ToStats(const v1::JobStats& message);

// Fills `chunk` with the part of `value` that starts at `offset`. It leaves the name unset.
void ReadChunk(const HostArray& value, uint64_t offset, v1::ValueChunk& chunk);

struct Event {
  struct Accepted {};
  struct Emit {
    std::shared_ptr<const Program> program;
    TaskId task{};
    std::string bytes;
    std::shared_ptr<void> charge;
  };
  struct Output {
    std::string name;
    HostArray value;
  };
  struct Printed {
    std::string text;
  };
  struct Traced {
    v1::Trace trace;
  };
  // One message of a job that an earlier daemon suspended.
  struct Stored {
    v1::JobEvent message;
  };
  struct Finished {
    Outcome outcome;
    uint64_t run_bytes = 0;  // RunNames::bytes
  };

  JobId job{};
  uint64_t tag = 0;
  std::variant<Accepted, Emit, Output, Printed, Traced, Stored, Finished> what;
  uint64_t sequence = 0;  // In a kept job's log, the sequence number of the first message.

  // The number of messages that the event is sent as: one for each chunk of a value.
  uint64_t MessageCount() const;
};

// A queue of events, numbered from 0. An event keeps its number when earlier ones are popped.
class EventLog {
 public:
  struct Cursor {
    uint64_t event = 0;
    uint64_t offset = 0;  // The byte offset in the event's value.
  };

  uint64_t begin() const { return begin_; }
  uint64_t end() const { return begin_ + events_.size(); }
  const Event& operator[](uint64_t number) const { return events_[number - begin_]; }

  void Push(Event&& event) { events_.push_back(std::move(event)); }
  void Pop();
  Event& back() { return events_.back(); }

  // Packs as many messages as fit in one response, from `cursor` up to but not including event
  // `until`, and advances `cursor` past them.
  v1::JobEvents Pack(Cursor& cursor, uint64_t until) const;
  // Returns a cursor at the first message whose sequence number is above `sequence`.
  Cursor After(uint64_t sequence) const;

 private:
  std::deque<Event> events_;
  uint64_t begin_ = 0;
};

}  // namespace weft::api
