// One tenant's data and jobs. It knows nothing of protobuf, names or sessions.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/coherence/piece_state.h"
#include "core/graph/graph.h"
#include "server/compile/code.h"
#include "server/keeper/keeper.h"
#include "server/tenant/event_loop.h"
#include "server/tenant/host_array.h"

namespace weft {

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
  };

  std::shared_ptr<const Program> program;
  std::vector<Bound> bound;  // At most one for each variable; it overrides the variable's fill.
  std::vector<VariableId> inputs;  // An input overrides a fill or an initial value.
  std::vector<VariableId> outputs;
  bool check = false;
  std::vector<std::string> disabled_passes;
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
  std::vector<HostArray> outputs;  // On success, as RunShape::outputs lists them.
};

struct JobRequest {
  std::shared_ptr<PreparedRun> run;
  std::string parameters;  // kParameterBytes for each.
  std::vector<std::string>
      inputs;  // Row-major and of the right sizes, as RunShape::inputs lists them.
  std::optional<absl::Duration> deadline;
  // `task` is an EmitTask, and `bytes` its value, row-major. The job pauses unless each emit is
  // acknowledged in time.
  absl::AnyInvocable<void(TaskId task, std::string bytes)> on_emit;
  absl::AnyInvocable<void(JobResult) &&> on_finished;
};

struct EngineOptions {
  std::filesystem::path worker_program;
  std::optional<uint64_t> device_memory;  // For each device; by default most of what is free.
};

struct EngineStatus {
  std::vector<uint64_t> used_bytes;    // By Number(place).
  std::vector<uint64_t> budget_bytes;  // Likewise.
  uint64_t queued_jobs = 0;
  uint64_t running_jobs = 0;
  int worker_pid = 0;
  uint64_t workers_replaced = 0;
};

// Everything here, callbacks and destruction too, happens on the loop's thread. A callback is
// called exactly once, and never from within the call that was given it. Jobs and the operations on
// data take effect in the order of the calls, where they touch the same data.
class Engine {
 public:
  template <typename T>
  using Done = absl::AnyInvocable<void(T) &&>;

  static std::unique_ptr<Engine> Create(EventLoop& loop, Keeper& keeper, EngineOptions options);
  // Ends the worker, and drops what is unfinished without calling back.
  virtual ~Engine() = default;

  // New data with no value and no memory. The label is for errors.
  virtual DataRef Declare(std::string label, Layout layout) = 0;
  // Memory to fill and then give to Upload, which takes it over.
  virtual absl::StatusOr<HostArray> Allocate(const Layout& layout) = 0;
  virtual void Upload(DataRef data, HostArray value, Done<absl::Status> done) = 0;
  // The value at this point in the order. Later changes don't reach it.
  virtual void Download(DataRef data, Done<absl::StatusOr<HostArray>> done) = 0;
  virtual void Freeze(DataRef data, Done<absl::Status> done) = 0;
  // Whatever comes after it and uses the data is refused.
  virtual void Free(DataRef data, Done<absl::Status> done) = 0;
  virtual DataStatus Inspect(const StoredData& data) const = 0;

  virtual absl::StatusOr<std::shared_ptr<PreparedRun>> Prepare(RunShape shape) = 0;
  virtual JobId Submit(JobRequest request) = 0;
  // These three ignore a job that has finished. State returns nothing for one.
  virtual void Cancel(JobId job, absl::Status why) = 0;
  virtual void AcknowledgeEmit(JobId job, uint64_t bytes) = 0;
  virtual std::optional<JobState> State(JobId job) const = 0;

  virtual void Signal(const std::string& event) = 0;
  // Takes one signal, when there is one. AbandonAwait gives up the wait, and drops its callback.
  virtual uint64_t Await(const std::string& event, absl::AnyInvocable<void() &&> done) = 0;
  virtual void AbandonAwait(uint64_t wait) = 0;

  virtual EngineStatus Status() const = 0;
};

}  // namespace weft
