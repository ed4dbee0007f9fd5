// What the worker needs of a kind of device. One thread makes every call, and none waits for a job.
//
// ABORTED, from any call, means that a fault has poisoned the process.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "core/graph/error.h"
#include "core/plan/plan.h"
#include "core/schedule/time_slice.h"
#include "server/protocol/code.h"

namespace weft {

struct Executable {
  Plan plan;
  IdVector<KernelId, KernelCode> code;
  bool prints = false;  // See MayPrint.
};

// Where a program stands.
struct Position {
  uint32_t next = 0;
  std::vector<int64_t> counters;
};

struct RegionBinding {
  RegionId region{};
  char* address = nullptr;
};

struct QueueStats {
  uint64_t graphs_built = 0;
  uint64_t nodes_updated = 0;
  uint64_t updates_refused = 0;
};

struct EmittedValue {
  TaskId task{};
  std::string bytes;
};

// Where a device stopped following a segment: at its end, at a Fail, at an Emit that it had no room
// for, after a step that failed, or at the start of a loop's pass.
struct DriveResult {
  Position position;
  uint64_t bytes_copied = 0;
};

// A queue of one plan's work, which runs in order. It is destroyed only when that is all done.
class ExecutionQueue {
 public:
  virtual ~ExecutionQueue() = default;

  // Whether a job may be queued while the one before it runs; if so, no step fails but by a fault.
  // Otherwise each Bind, Run and Drive must wait until the blocks before it are done.
  virtual bool Pipelines() const = 0;

  // Readies all of the plan for a job, and runs none of it.
  virtual absl::Status Bind(std::span<const RegionBinding> changed,
                            std::string_view parameters) = 0;

  // Each of these queues something.
  virtual absl::Status Run(const Position& at) = 0;  // The block of a Run instruction.
  virtual absl::Status Fetch(BufferId buffer) = 0;
  virtual absl::Status Store(uint32_t* word, uint32_t value) = 0;  // In a host slab.
  virtual absl::Status WaitFor(ExecutionQueue& other) = 0;         // For all that it has queued.
  virtual absl::Status Mark() = 0;
  // The two at once may cost less.
  virtual absl::Status RunAndStore(const Position& at, uint32_t* word, uint32_t value) {
    const absl::Status status = Run(at);
    return status.ok() ? Store(word, value) : status;
  }
  // And so may a *round* of jobs that are bound alike, if the plan is just a Run and a Commit. Each
  // stores one more than the last.
  static constexpr uint32_t kJobsPerBatch = 4;
  virtual absl::Status RunJobBatch(uint32_t* word, uint32_t first_value) {
    for (uint32_t job = 0; job < kJobsPerBatch; ++job) {
      WEFT_RETURN_IF_ERROR(RunAndStore({}, word, first_value + job));
    }
    return absl::OkStatus();
  }

  // Queues some of a Run's block; see BlockParts. A block's slices follow each other at once, even
  // on an execution queue that doesn't pipeline.
  virtual absl::Status RunSlice(const Position& at, TimeSlice slice) = 0;
  // How long the oldest slice not yet taken has run, once it is done.
  virtual std::optional<std::chrono::nanoseconds> TakeSliceTime() = 0;
  // Shorter ones would cost more than they are worth.
  virtual std::chrono::nanoseconds ShortestSlice() const = 0;

  // Whether all before the last Mark is done. Ask often while a device drives: it gives way when
  // nobody does.
  virtual bool ReachedMark() = 0;
  // For faults, which stop the queue.
  virtual absl::Status Check() = 0;

  // These three are for an idle execution queue. The failure is that of the first step to fail, and
  // is for good.
  virtual std::string_view Fetched() const = 0;
  virtual absl::Status Failure() = 0;
  virtual void FlushPrinted() = 0;  // To standard output.

  // Queues a segment, from a position in it, for its driver to follow. It is for after Bind, and
  // the emits of the last Drive must have been taken.
  virtual bool CanDrive(uint32_t segment) const = 0;
  virtual absl::Status Drive(uint32_t segment, const Position& from) = 0;
  virtual void AskToYield() = 0;
  virtual std::optional<EmittedValue> TakeEmit() = 0;
  virtual DriveResult Driven() const = 0;  // For an idle execution queue.

  // Since the last call.
  virtual QueueStats TakeStats() = 0;
};

class MappedSlab {
 public:
  virtual ~MappedSlab() = default;
  // The same for every place that can reach it.
  virtual char* address() const = 0;
};

// It outlives its slabs and execution queues.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual absl::StatusOr<std::unique_ptr<MappedSlab>> Map(int slab, Place place,
                                                          uint64_t bytes) = 0;

  // Loads the code and checks each step against it: INVALID_ARGUMENT names the task at fault.
  virtual absl::StatusOr<std::unique_ptr<ExecutionQueue>> MakeQueue(
      std::shared_ptr<const Executable> executable) = 0;

  // An eventfd that is signalled at each Store, Mark, slice and emit, or -1 if those must be polled
  // for.
  virtual int progress_fd() const = 0;
};

}  // namespace weft
