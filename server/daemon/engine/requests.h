// What the engine's callers give it, and what they get back.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/coherence/piece_state.h"
#include "core/graph/graph.h"
#include "server/daemon/engine/backing.h"
#include "server/daemon/engine/host_array.h"
#include "server/protocol/code.h"
#include "server/protocol/trace_span.h"

namespace weft {

// A callback that gets the result of a call, exactly once.
template <typename T>
using Done = absl::AnyInvocable<void(T) &&>;

enum class JobId : uint64_t {};  // Ids start at 1.

// A graph with its compiled kernels. Plans are cached by this object's address, so graphs of the
// same structure should share one.
struct Program {
  Graph graph;
  CompiledGraph compiled;
};

// An array that the tenant keeps. Its memory is freed by Engine::Free, or with the last reference.
struct StoredData;
using DataRef = std::shared_ptr<StoredData>;
struct PreparedRun;

struct DataStatus {
  bool frozen = false;
  absl::Status failure;            // Names the job that may have left the data half written.
  std::vector<PieceState> pieces;  // As finished work has left them.
};

// A job's state as clients see it. The numbers are those of the API.
enum class JobState : uint8_t {
  kQueued = 1,
  kRunning,
  kWaiting,
  kSucceeded,
  kFailed,
  kCancelled,
  kRefused,
  kInterrupted,  // The job was running when an earlier daemon ended. No engine reports this.
  kSuspended,
};

// Delays the engine until it calls `go`, which it may do at once or later, on the loop's thread.
using Hold = absl::AnyInvocable<void(absl::AnyInvocable<void() &&> go) &&>;
// Says that the first `bytes` of a download can already be read.
using OnArrival = absl::AnyInvocable<void(HostArray value, uint64_t bytes)>;
using SnapshotSource = absl::AnyInvocable<void(Done<absl::StatusOr<Snapshot>>) &&>;
using MakeBacking = absl::AnyInvocable<std::shared_ptr<Backing>(const Layout&)>;

// Pinned host memory that a client may map, in a slab that holds nothing else. It counts towards
// the tenant's host memory for as long as this, or a job or a transfer that was given it, lives.
struct SharedSlab {
  std::shared_ptr<Allocation> memory;
  int fd = -1;  // A sealed memfd of at least `bytes`, open while `memory` lives.
  uint64_t bytes = 0;
};

// An array's row-major bytes in a SharedSlab. The caller has checked that they lie within it. They
// go straight to or from a device if the array isn't tiled and the offset is a multiple of 256.
struct SharedBytes {
  std::shared_ptr<Allocation> memory;
  uint64_t offset = 0;
};

// A copy of an array's value, at the start of a slab that holds nothing else. Destroying the loan,
// on the loop's thread, ends it and leaves the array as it was.
struct Loan {
  Layout layout;
  int fd = -1;  // A memfd, or a GPU's allocation. It is open while `hold` lives.
  uint64_t slab_bytes = 0;
  std::shared_ptr<void> hold;
  // Only a writable loan has these two, and at most one may be called. `give_back` makes the copy
  // the array's value, and `abandon` leaves the array failed.
  absl::AnyInvocable<void(Done<absl::Status> done) &&> give_back;
  absl::AnyInvocable<void() &&> abandon;
};

struct JobStats {
  uint64_t tasks = 0;
  uint64_t launches = 0;
  uint64_t bytes_copied = 0;
  uint64_t segments = 0;
  uint64_t plans_built = 0;
  uint64_t graphs_built = 0;
  uint64_t nodes_updated = 0;
  uint64_t updates_refused = 0;
  uint64_t pauses = 0;
  uint64_t specialised_kernels = 0;
  bool tuning = false;
  // These two are for counting device time, and clients don't see them.
  PlaceSet devices;
  absl::Time sent_at;
};

struct JobResult {
  JobState state = JobState::kSucceeded;
  absl::Status error;
  JobStats stats;
  // A job that succeeds has one for each of JobShape::outputs. A shared output has no pieces here.
  std::vector<HostArray> outputs;
};

// The numbers of some pieces, for each of several arrays.
using PieceSets = std::map<DataRef, std::set<uint32_t>>;

// How far a job had got when it was last suspended.
struct JobProgress {
  std::optional<ResumePoint> point;  // Absent if the job has not started.
  std::vector<int64_t> counters;     // One for each loop that is under way, the outermost first.
  // The values of the job's own variables, and of an atomic job's changes to stored data.
  std::map<VariableId, DataRef> carried;
  PieceSets half_written;  // These pieces become failed unless the job reaches its next commit.
  int worker_pid = 0;      // If not 0, only this worker has the variables of the job's modules.
  JobStats stats;
  absl::Duration run_time;
};

struct JobRequest {
  std::shared_ptr<PreparedRun> run;
  std::string parameters;           // kParameterBytes for each.
  std::vector<std::string> inputs;  // The row-major bytes of each of JobShape::inputs.
  // Each list is empty, or has an entry for each of the shape's inputs or outputs. Where an entry
  // has memory the bytes are there, and the matching entry of `inputs` is empty.
  std::vector<SharedBytes> shared_inputs;
  std::vector<SharedBytes> shared_outputs;
  std::optional<absl::Duration> deadline;
  PlaceSet devices;     // It may use only these, unless this is empty.
  bool atomic = false;  // Unless the job succeeds, all stored data stays as it was.
  bool trace = false;
  // Only a job that an earlier daemon accepted has the next three.
  std::optional<JobId> id;  // It is below EngineOptions::first_job_id.
  JobProgress progress;
  bool suspended = false;

  // Optional. It is called when the job is about to start, and the job keeps its place meanwhile.
  Hold before_start;
  // Optional. It is called when the job has succeeded, while later users of its data still wait.
  Hold before_end;
  absl::AnyInvocable<void()> on_suspended;
  // A graph with SaveTasks needs this. The job goes on during a save, but its emits, signals and
  // end are held back until `done` is called. An error fails the job.
  absl::AnyInvocable<void(std::vector<std::pair<DataRef, Snapshot>> arrays,
                          Done<absl::Status> done)>
      on_save;
  // `task` is an EmitTask, and `bytes` is its value, row-major. The job pauses if too many emits
  // have not been acknowledged.
  absl::AnyInvocable<void(TaskId task, std::string bytes)> on_emit;
  // These two are optional, and are called any number of times before on_finished.
  absl::AnyInvocable<void(std::string text)> on_print;
  absl::AnyInvocable<void(const std::vector<TraceSpan>& spans)> on_trace;
  Done<JobResult> on_finished;
};

}  // namespace weft
