// The messages between weftd and a worker. weftd distrusts the worker, and checks every id.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/graph/checks.h"
#include "core/memory/slab.h"
#include "core/plan/plan.h"
#include "core/schedule/ticket.h"
#include "server/protocol/code.h"
#include "server/protocol/trace_span.h"

namespace weft {

enum class PlanId : uint64_t {};

// A plan instance runs one plan's jobs in order, with its own executable graphs and tables. Jobs of
// different plan instances may overlap.
enum class PlanInstanceId : uint64_t {};

// A worker sends at most this many bytes of a job's emits, plus one more emit, beyond those that
// weftd has acknowledged. Each emit counts as its size plus kEmitOverhead.
constexpr uint64_t kEmitWindow = 4 << 20;
constexpr uint64_t kEmitOverhead = 256;

// The most that the emits buffered on a device can count against the window.
constexpr uint64_t kEmitsHeldByADevice = 16 << 20;
// A job that is being suspended first sends the emits that it was holding back.
constexpr uint64_t EmitWindowWhileStopping(uint64_t largest_emit_bytes) {
  return kEmitWindow + 3 * (largest_emit_bytes + kEmitsHeldByADevice);
}

// The largest message from a worker, not counting the value of an emit.
constexpr uint64_t kMaxReportBytes = 16 << 20;

// What a job may print, and how many of its spans are traced. weftd drops any more.
constexpr uint64_t kMaxPrintedBytes = 1 << 20;
constexpr uint64_t kMaxTraceSpans = 100'000;

namespace to_worker {

// These carry the descriptors of the TurnPages and their bell. A worker without them takes no
// turns.
struct TakePage {
  uint32_t devices = 0;
};
struct TakeBell {};

// Comes with the slab's descriptor.
struct AddSlab {
  SlabId id{};
  Place place = Place::kHost;
  uint64_t bytes = 0;
};

// Nothing is dropped while an unfinished job uses it. An idle plan instance may still have
// addresses in a dropped slab; its next Start replaces them.
struct DropSlab {
  SlabId id{};
};

struct AddPlan {
  PlanId id{};
  Plan plan;
  IdVector<KernelId, KernelCode> code;
};

// Also drops the plan instances that run the plan.
struct DropPlan {
  PlanId id{};
};

struct DropPlanInstance {
  PlanInstanceId id{};
};

struct RegionAddress {
  RegionId region{};
  SlabAddress address;
};

struct Start {
  Ticket ticket{};
  PlanId plan{};
  PlanInstanceId plan_instance{};  // An id that the worker doesn't know creates a plan instance.
  // The job starts after these jobs and after the previous job of its plan instance. If any of them
  // fails or is dropped, this job is dropped: it doesn't run, and the worker doesn't report it.
  // Once weftd learns that a job has failed or been dropped, it drops that job's plan instance and
  // starts nothing more on it.
  std::vector<Ticket> after;
  Ticket oldest{};                     // No later Start names a ticket below this.
  std::vector<RegionAddress> regions;  // Only those changed since the plan instance's last Start.
  std::string parameters;
  // A ProgressWord in a host slab, which the jobs of a plan instance may share. Each Commit is
  // counted there before anything after it starts, in this job or one that comes after it, and
  // before Finished is sent. So when a worker dies, weftd knows what can have been touched.
  SlabAddress progress;
  uint32_t progress_base = 0;
  bool trace = false;  // If true, the steps run one at a time and are timed.
  // For a job that resumes from a stop: the counters of the loops that are under way, and the bytes
  // of its earlier emits that weftd has yet to acknowledge.
  std::vector<int64_t> counters;
  uint64_t unacknowledged_bytes = 0;
};

// Ends the job as soon as possible. Its Finished reports success if the job reached its end first.
// This message and the next three are ignored if the job is gone.
struct Cancel {
  Ticket ticket{};
  bool unless_started = false;
};

// Ends the job at its next Stop, which Finished reports, or at once if the job hasn't started. The
// job first sends the emits that it was holding back.
struct Suspend {
  Ticket ticket{};
  bool keeps_variables = false;  // The job will resume in this worker, so any Stop will do.
};

struct AcknowledgeEmits {
  Ticket ticket{};
  uint64_t bytes = 0;
};

// Answers Awaiting and Saving.
struct Wake {
  Ticket ticket{};
};

}  // namespace to_worker

using ToWorker = std::variant<to_worker::AddSlab, to_worker::DropSlab, to_worker::AddPlan,
                              to_worker::DropPlan, to_worker::DropPlanInstance, to_worker::Start,
                              to_worker::Cancel, to_worker::TakePage, to_worker::TakeBell,
                              to_worker::AcknowledgeEmits, to_worker::Wake, to_worker::Suspend>;

namespace from_worker {

// Answers DropSlab.
struct SlabDropped {
  SlabId id{};
};

// The worker is loading this job's code and building its graphs, until it sends a Loading without a
// ticket. That can take seconds, during which the worker reads no messages.
struct Loading {
  std::optional<Ticket> ticket;
};

// The job has passed a Commit other than its last.
struct Committed {
  Ticket ticket{};
};

struct Emitted {
  Ticket ticket{};
  TaskId task{};
  std::string bytes;
};

struct Signalled {
  Ticket ticket{};
  std::string event;
};

struct Awaiting {
  Ticket ticket{};
  std::string event;
  uint32_t reached = UINT32_MAX;  // See Finished::reached.
};

// The job is idle at a Save instruction.
struct Saving {
  Ticket ticket{};
  uint32_t index = 0;
};

// Text that the job's kernels have printed.
struct Printed {
  Ticket ticket{};
  std::string text;
};

struct Traced {
  Ticket ticket{};
  std::vector<TraceSpan> spans;
};

struct RunStats {
  uint64_t bytes_copied = 0;  // Block::bytes_copied, for each time that a block ran.
  uint64_t graphs_built = 0;
  uint64_t nodes_updated = 0;
  uint64_t updates_refused = 0;
  uint64_t pauses = 0;
};

// Where a job has been suspended.
struct Stopped {
  uint32_t instruction = 0;
  std::vector<int64_t> counters;
  bool awaiting = false;  // The job had sent Awaiting there, and had received no Wake.
};

// No part of the job is running any more. Unless the job never started, this follows the Finished
// of every job that it came after.
struct Finished {
  Ticket ticket{};
  int32_t code = 0;  // An absl::StatusCode; kInvalidArgument before it started counts as a refusal.
  std::string message;
  ErrorDetails details;
  bool started = false;  // True if work since the job's last Commit, or its start, may have run.
  RunStats stats;
  uint32_t reached = UINT32_MAX;   // No instruction from this one on has run.
  std::optional<Stopped> stopped;  // With kCancelled, in answer to Suspend.
  std::optional<FailedCheck> failed_check;
};

// Sent just before the worker exits with an error, as after a fault.
struct Dying {
  std::string cause;
};

}  // namespace from_worker

using FromWorker =
    std::variant<from_worker::Committed, from_worker::Emitted, from_worker::Signalled,
                 from_worker::Awaiting, from_worker::Finished, from_worker::Dying,
                 from_worker::SlabDropped, from_worker::Printed, from_worker::Traced,
                 from_worker::Loading, from_worker::Saving>;

}  // namespace weft
