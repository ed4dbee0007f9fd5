// One tenant's data and jobs. It knows nothing of protobuf, names or sessions.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/coherence/piece_state.h"
#include "core/graph/graph.h"
#include "server/daemon/config/policy.h"
#include "server/daemon/engine/backing.h"
#include "server/daemon/engine/event_loop.h"
#include "server/daemon/engine/host_array.h"
#include "server/protocol/code.h"

namespace weft {

class Machine;
struct Usage;
struct PlannedJob;
struct TraceSpan;

enum class JobId : uint64_t {};  // From 1.

// Plans are cached by the identity of this, so graphs of the same structure should share one.
struct Program {
  Graph graph;
  CompiledGraph compiled;
};

// An array that the tenant keeps. Its memory goes with Free, or with the last reference.
struct StoredData;
using DataRef = std::shared_ptr<StoredData>;

struct DataStatus {
  bool frozen = false;
  absl::Status failure;            // Names the job that may have left it half written.
  std::vector<PieceState> pieces;  // Committed.
};

// All that a run says, apart from its parameters and input bytes.
struct RunShape {
  struct Bound {
    VariableId variable{};
    DataRef data;                // Of the variable's layout.
    bool initial_value = false;  // The variable starts as a copy of it, rather than being it.
    bool carried = false;        // As JobShape::Binding has it.
  };

  std::shared_ptr<const Program> program;
  std::vector<Bound> bound;  // At most one for each variable; it overrides the variable's fill.
  std::vector<VariableId> inputs;  // An input overrides a fill or an initial value.
  std::vector<VariableId> outputs;
  bool check = false;
  std::vector<std::string> disabled_passes;
  bool stops_often = false;  // With backings, it can be suspended in straight-line work too.
  std::optional<ResumePoint> start;
};

// A RunShape made ready. Making one takes time in proportion to its data; running it again takes
// constant time, so keep it.
struct PreparedRun;

enum class JobState : uint8_t {
  kQueued = 1,
  kRunning,
  kWaiting,
  kSucceeded,
  kFailed,
  kCancelled,
  kRefused,
  kInterrupted,  // The engine never says this: the job was running when an earlier daemon ended.
  kSuspended,
};

// Holds something up until it calls `go`, which it may do at once, or later on the loop's thread.
using Hold = absl::AnyInvocable<void(absl::AnyInvocable<void() &&> go) &&>;

// Pinned host memory that a client may map: a slab that holds nothing else. It counts towards the
// tenant's host memory for as long as this, or a job or a transfer that was given it, lives.
struct SharedSlab {
  std::shared_ptr<Allocation> memory;
  int fd = -1;  // A sealed memfd of at least `bytes`, open while `memory` lives.
  uint64_t bytes = 0;
};

// An array's row-major bytes in a SharedSlab; the caller has checked that they lie within it. They
// go straight to or from a device if the array isn't tiled and the offset is a multiple of 256.
struct SharedBytes {
  std::shared_ptr<Allocation> memory;
  uint64_t offset = 0;
};

// A copy of data's value at a place, at the start of a slab that holds nothing else. Dropping this,
// on the loop's thread, ends the loan and leaves the data as it was.
struct Loan {
  Layout layout;
  int fd = -1;  // A memfd, or a GPU's allocation. It is open while `hold` lives.
  uint64_t slab_bytes = 0;
  std::shared_ptr<void> hold;
  // Only a writable loan has these, and one may be called before it is dropped. The first makes the
  // copy the data's value, and the second leaves the data failed.
  absl::AnyInvocable<void(absl::AnyInvocable<void(absl::Status) &&> done) &&> give_back;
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
};

struct JobResult {
  JobState state = JobState::kSucceeded;
  absl::Status error;
  JobStats stats;
  // On success, as RunShape::outputs lists them. A shared output has no pieces here.
  std::vector<HostArray> outputs;
};

// Some pieces of each of some arrays.
using PieceSets = std::map<DataRef, std::set<uint32_t>>;

// How far a job had got when it was last suspended.
struct JobProgress {
  std::optional<ResumePoint> point;  // None if it has yet to start.
  std::vector<int64_t> counters;     // Of the loops that are under way, the outermost first.
  // The values of its own variables, and of an atomic job's changes to stored data.
  std::map<VariableId, DataRef> carried;
  PieceSets half_written;  // They fail unless the job goes on to its next commit.
  int worker_pid = 0;      // Unless 0, it can go on only in this worker, which has its variables.
  JobStats stats;
  absl::Duration run_time;
};

struct JobRequest {
  std::shared_ptr<PreparedRun> run;
  std::string parameters;  // kParameterBytes for each.
  std::vector<std::string>
      inputs;  // Row-major and of the right sizes, as RunShape::inputs lists them.
  // Each is empty, or has an entry for each of RunShape::inputs or outputs. Where an entry has
  // memory the bytes are there, and that input's entry in `inputs` is empty.
  std::vector<SharedBytes> shared_inputs;
  std::vector<SharedBytes> shared_outputs;
  std::optional<absl::Duration> deadline;
  bool atomic = false;  // Unless the job succeeds, all stored data stays as it was.
  bool trace = false;
  std::optional<JobId> id;  // For a job of an earlier daemon: below EngineOptions::first_job_id.
  // Optional. Called when the job is about to start for the first time; it keeps its place.
  Hold before_start;
  // Optional. Called when it has succeeded; all that comes after it and uses its data still waits.
  Hold before_end;
  JobProgress progress;    // For a job of an earlier daemon,
  bool suspended = false;  // as is this.
  absl::AnyInvocable<void()> on_suspended;
  // For a graph with SaveTasks. The job goes on meanwhile, but nothing more is heard of it until
  // `done` is called, and an error fails it.
  absl::AnyInvocable<void(std::vector<std::pair<DataRef, Snapshot>> arrays,
                          absl::AnyInvocable<void(absl::Status) &&> done)>
      on_save;
  // `task` is an EmitTask, and `bytes` its value, row-major. The job pauses unless each emit is
  // acknowledged in time.
  absl::AnyInvocable<void(TaskId task, std::string bytes)> on_emit;
  // Both are optional, and are called any number of times before on_finished.
  absl::AnyInvocable<void(std::string text)> on_print;
  absl::AnyInvocable<void(const std::vector<TraceSpan>& spans)> on_trace;
  absl::AnyInvocable<void(JobResult) &&> on_finished;
};

struct EngineOptions {
  TenantPolicy policy;
  std::filesystem::path cache_directory;  // The tenant's compiled kernels.
  uint64_t first_job_id = 1;
  std::shared_ptr<const Usage> usage;
};

struct EngineStatus {
  std::vector<uint64_t> used_bytes;    // By Number(place).
  std::vector<uint64_t> budget_bytes;  // Likewise.
  uint64_t queued_jobs = 0;
  uint64_t running_jobs = 0;
  int worker_pid = 0;
  uint64_t workers_replaced = 0;
  uint64_t bytes_evicted = 0;  // From devices, between jobs.
  absl::Duration device_time;
};

// Everything here, callbacks and destruction too, happens on the loop's thread. A callback is
// called exactly once, and never from within the call that was given it. Jobs and the operations on
// data take effect in the order of the calls, where they touch the same data.
class Engine {
 public:
  template <typename T>
  using Done = absl::AnyInvocable<void(T) &&>;
  using OnArrival = absl::AnyInvocable<void(HostArray value, uint64_t bytes)>;

  static std::unique_ptr<Engine> Create(EventLoop& loop, Machine& machine, EngineOptions options);
  // Ends the worker, and drops what is unfinished without calling back.
  virtual ~Engine() = default;

  // Under a lower quota, what is past it leaves the devices as soon as it is idle.
  virtual void SetPolicy(TenantPolicy policy) = 0;

  // New data with no value and no memory. The label is for errors.
  virtual DataRef Declare(std::string label, Layout layout) = 0;
  // Memory to fill and then give to Upload, which takes it over.
  virtual absl::StatusOr<HostArray> Allocate(const Layout& layout) = 0;
  virtual void Upload(DataRef data, HostArray value, Done<absl::Status> done) = 0;
  // The value at this point in the order. Later changes don't reach it. While a large one comes
  // from a device, `on_arrival`, unless null, is told how much of its start can be read already.
  virtual void Download(DataRef data, Done<absl::StatusOr<HostArray>> done,
                        OnArrival on_arrival) = 0;
  virtual void Relabel(DataRef data, std::string label, Done<absl::Status> done) = 0;
  virtual void Freeze(DataRef data, Done<absl::Status> done) = 0;
  // Whatever comes after it and uses the data is refused.
  virtual void Free(DataRef data, Done<absl::Status> done) = 0;
  virtual DataStatus Inspect(const StoredData& data) const = 0;

  virtual absl::StatusOr<SharedSlab> ShareMemory(uint64_t bytes) = 0;
  // Once `done` is called, the engine has finished with the shared bytes.
  virtual void UploadFrom(DataRef data, SharedBytes from, Done<absl::Status> done) = 0;
  virtual void DownloadInto(DataRef data, SharedBytes to, Done<absl::Status> done) = 0;
  // Until the loan ends, all else that uses the data waits, but for further loans to read it.
  virtual void Lend(DataRef data, Place place, bool writable, Done<absl::StatusOr<Loan>> done) = 0;

  // Snapshots need this. `make` gives an empty backing, which their taker is to fill.
  virtual void UseBackings(absl::AnyInvocable<std::shared_ptr<Backing>(const Layout&)> make) = 0;
  // New data that is as the snapshot says. It takes no memory until it is first used.
  virtual DataRef Declare(std::string label, Layout layout, const Snapshot& contents) = 0;
  // When this has its turn, and unless the data is frozen, it holds the data and calls `source`,
  // and makes the data as that says. The old backing is not warned: that is for `source` to do.
  using Source = absl::AnyInvocable<void(Done<absl::StatusOr<Snapshot>>) &&>;
  virtual void Replace(DataRef data, Source source, Done<absl::Status> done) = 0;
  // A snapshot at this point in the order. It is refused unless the data has its whole value.
  virtual void Save(DataRef data, Done<absl::StatusOr<Snapshot>> done) = 0;
  // A snapshot of whatever the data has now, whatever the quota. Nothing may be changing it: the
  // engine has halted, or a job that uses the data is suspended or is in its before_end.
  virtual void SaveNow(DataRef data, Done<absl::StatusOr<Snapshot>> done) = 0;
  // As if a failed job had written them. No job may be using the data.
  virtual void MarkFailed(const PieceSets& pieces, const absl::Status& why) = 0;

  virtual absl::StatusOr<std::shared_ptr<PreparedRun>> Prepare(RunShape shape) = 0;
  // The plan that the run would get now, with its trace of states. Nothing runs, or is cached.
  virtual absl::StatusOr<PlannedJob> Explain(const PreparedRun& run) = 0;
  virtual JobId Submit(JobRequest&& request) = 0;
  // Those that take a job ignore one that has finished. State returns nothing for it.
  virtual void Cancel(JobId job, absl::Status why) = 0;
  // Cancels it only if none of it has started, so it leaves nothing half written.
  virtual void Withdraw(JobId job, absl::Status why) = 0;
  // Takes the job back to its place in the queue, at its next stop if it is running, and keeps it
  // there. Then on_suspended is called, unless the job finishes first.
  virtual void Suspend(JobId job) = 0;
  // Unless it is null, `before_start` replaces the request's.
  virtual void Resume(JobId job, Hold before_start) = 0;
  // For a suspended job.
  virtual JobProgress ProgressOf(JobId job) const = 0;
  virtual void AcknowledgeEmit(JobId job, uint64_t bytes) = 0;
  virtual std::optional<JobState> State(JobId job) const = 0;
  // Why it is queued or waiting, such as `job 7, which uses data "x"`; else empty.
  virtual std::string WaitsFor(JobId job) const = 0;

  // Drops the cached plans that no job is using, so that they keep no Program alive.
  virtual void ForgetIdlePlans() = 0;

  virtual void Signal(const std::string& event) = 0;
  // Takes one signal, when there is one. AbandonAwait gives up the wait, and drops its callback.
  virtual uint64_t Await(const std::string& event, absl::AnyInvocable<void() &&> done) = 0;
  virtual void AbandonAwait(uint64_t wait) = 0;
  // Whether the event has signals or waits, and what all the signals that nobody has taken need.
  virtual bool HasEvent(const std::string& event) const = 0;
  virtual uint64_t SignalBytes() const = 0;
  virtual uint64_t SignalCount(const std::string& event) const = 0;

  // From now on, nothing leaves the queue. The engine is quiet once all that had left it is done.
  virtual void Halt() = 0;
  virtual bool IsQuiet() const = 0;
  // For a quiet engine: no deadline ends a job after this.
  virtual void StopClocks() = 0;

  virtual EngineStatus Status() const = 0;
};

}  // namespace weft
