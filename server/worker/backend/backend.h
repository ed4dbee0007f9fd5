// The interface between the executor and one kind of device. One thread makes every call, and no
// call waits for a job. ABORTED, from any call, means that a fault has poisoned the process: it can
// run nothing more and must exit.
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

// The next instruction of a plan's program, and the values of its loop counters.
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

// Where a device stopped driving a segment: at the segment's end, at a Fail, at an Emit for which
// it had no room, after a step that failed, or at the start of a loop's pass.
struct DriveResult {
  Position position;
  uint64_t bytes_copied = 0;
};

// Runs one plan instance's work on the devices, in the order queued. It may be destroyed only when
// all of that work is done.
class ExecutionQueue {
 public:
  virtual ~ExecutionQueue() = default;

  // True if a job may be queued while the previous one runs, in which case steps fail only by a
  // fault. Otherwise the caller lets all queued blocks finish before each Bind, Run and Drive.
  virtual bool Pipelines() const = 0;

  // Gives the plan the next job's addresses and parameters. It runs nothing.
  virtual absl::Status Bind(std::span<const RegionBinding> changed,
                            std::string_view parameters) = 0;

  // Each of these queues an operation and returns at once.
  virtual absl::Status Run(const Position& at) = 0;  // Runs the block of a Run instruction.
  virtual absl::Status Fetch(BufferId buffer) = 0;
  virtual absl::Status Store(uint32_t* word, uint32_t value) = 0;  // `word` is in a host slab.
  virtual absl::Status WaitFor(ExecutionQueue& other) = 0;         // Waits for its work so far.
  virtual absl::Status Mark() = 0;
  // Like Run followed by Store, but a back end may make it cheaper.
  virtual absl::Status RunAndStore(const Position& at, uint32_t* word, uint32_t value) {
    const absl::Status status = Run(at);
    return status.ok() ? Store(word, value) : status;
  }
  // Queues a job batch: kJobsPerBatch jobs with the same bindings, of a plan that is only a Run and
  // a Commit. Each job stores one more than the previous job.
  static constexpr uint32_t kJobsPerBatch = 4;
  virtual absl::Status RunJobBatch(uint32_t* word, uint32_t first_value) {
    for (uint32_t job = 0; job < kJobsPerBatch; ++job) {
      WEFT_RETURN_IF_ERROR(RunAndStore({}, word, first_value + job));
    }
    return absl::OkStatus();
  }

  // Queues a slice of a Run's block; see BlockParts. A block's next slice may be queued at once,
  // even if Pipelines() is false.
  virtual absl::Status RunSlice(const Position& at, TimeSlice slice) = 0;
  // Returns the duration of the oldest slice not yet reported, once that slice is done.
  virtual std::optional<std::chrono::nanoseconds> TakeSliceTime() = 0;
  // The length below which a slice costs more than it is worth.
  virtual std::chrono::nanoseconds ShortestSlice() const = 0;

  // True once all work before the last Mark is done. Call it often while a device drives a segment,
  // because the device yields when the calls stop.
  virtual bool ReachedMark() = 0;
  // Returns an error if a fault has stopped the queue.
  virtual absl::Status Check() = 0;

  // The next three need an idle queue. Fetched has the bytes of the last Fetch. Failure has the
  // error of the first step that failed, and never clears.
  virtual std::string_view Fetched() const = 0;
  virtual absl::Status Failure() = 0;
  virtual void FlushPrinted() = 0;  // Writes what kernels printed to standard output.

  // Drive queues a segment for its device to follow from a position, without the worker's help.
  // Call it after Bind, and after taking all emits of the previous Drive.
  virtual bool CanDrive(uint32_t segment) const = 0;
  virtual absl::Status Drive(uint32_t segment, const Position& from) = 0;
  virtual void AskToYield() = 0;
  virtual std::optional<EmittedValue> TakeEmit() = 0;
  virtual DriveResult Driven() const = 0;  // Needs an idle queue.

  // Returns the counts since the last call.
  virtual QueueStats TakeStats() = 0;
};

// Points at a slab, and keeps it mapped. The address is the same at every place that can reach it.
using MappedSlab = std::shared_ptr<char>;

// Must outlive the slabs that it maps and the execution queues that it makes.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual absl::StatusOr<MappedSlab> Map(int slab, Place place, uint64_t bytes) = 0;

  // Loads the code and checks each step against it. INVALID_ARGUMENT names the task at fault.
  virtual absl::StatusOr<std::unique_ptr<ExecutionQueue>> MakeQueue(
      std::shared_ptr<const Executable> executable) = 0;

  // An eventfd that is signalled at each Store, Mark, slice and emit, or -1 if the caller must
  // poll.
  virtual int progress_fd() const = 0;
};

}  // namespace weft
