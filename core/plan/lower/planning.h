// Lowers tasks to steps. Each kind of task has an overload of Lower, and related kinds share a
// file.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/coherence/future.h"
#include "core/coherence/instances.h"
#include "core/coherence/partials.h"
#include "core/plan/builder.h"
#include "core/plan/lower/fuse.h"
#include "core/plan/lower/late_values.h"
#include "core/plan/lower/stops.h"
#include "core/plan/lower/symbols.h"
#include "core/plan/pieces.h"
#include "core/plan/request.h"
#include "core/plan/segments.h"

namespace weft {

// The state of the planner while it lowers one job.
struct Planning {
  Planning(const PlanRequest& request, const PieceTable& pieces,
           const IdVector<TaskId, Place>& places, bool staged);

  TaskId task_id() const { return builder.task().value_or(TaskId{}); }
  const Task& task() const { return graph.tasks[task_id()]; }
  Place place() const { return places[task_id()]; }

  // Gets pieces ready for these accesses, none of which is a reduction; see Instances::Acquire.
  absl::StatusOr<std::vector<BufferId>> Prepare(
      Place place, std::span<const PieceUse> uses,
      std::span<const Instances::Temporary> temporaries = {});
  absl::StatusOr<BufferId> Read(PieceId piece, Place place);
  // Ends the phase.
  absl::Status Commit();
  // Whether a pass may lower tasks in another order, at the price of the job's stops among them.
  bool MayRearrange(std::string_view pass) const;
  void Note(std::string_view pass, std::string text);

  const PlanRequest& request;
  const Graph& graph;
  const PieceTable& pieces;
  const IdVector<TaskId, Place>& places;
  Future future;
  PlanBuilder builder;
  Instances instances;
  Partials partials;
  uint32_t loop_depth = 0;
  uint32_t control_depth = 0;
  std::vector<ControlSpan> controls;
  PlannedJob job;
  Fuser fuser;
  Stops stops;
  LateValues late;
  Symbols symbols;
  uint32_t rearrangements = 0;
  uint64_t unrolled_tasks = 0;
  // Save tasks that follow each other share an instruction, and so are saved all or none.
  bool save_follows = false;
  std::vector<SavedArray> open_save;
};

// While it lives, tasks aren't lowered once each and in order. So no memory is retired, and there
// is no stop.
class Rearrangement {
 public:
  explicit Rearrangement(Planning& planning) : planning_(planning) {
    ++planning.control_depth;
    ++planning.rearrangements;
  }
  Rearrangement(const Rearrangement&) = delete;
  Rearrangement& operator=(const Rearrangement&) = delete;
  ~Rearrangement() {
    --planning_.control_depth;
    --planning_.rearrangements;
  }

 private:
  Planning& planning_;
};

// The locks that order a task with others: its tokens, and its kernel's module variables.
std::vector<PlanBuilder::Lock> LocksOf(const Planning& planning, const Task& task);

absl::Status LowerTasks(Planning& planning, std::span<const TaskId> tasks);
// Lowers what is left of the tasks from `start` on, which is among them or in one of their bodies.
absl::Status LowerFrom(Planning& planning, std::span<const TaskId> tasks, ResumePoint start);
// Likewise for one loop or branch that is under way.
absl::Status LowerRestOf(Planning& planning, TaskId control, ResumePoint start);

// The fast path for a launch whose operands are all ready at its place. For any other task it does
// nothing and returns false.
bool LowerIfReady(Planning& planning, const Task& task);

absl::Status Lower(Planning& planning, const ForEachTask& task);
absl::Status Lower(Planning& planning, const FusedLaunch& launch);
absl::Status Lower(Planning& planning, const KernelTask& task);
absl::Status Lower(Planning& planning, const CaptureTask& task);
absl::Status Lower(Planning& planning, const CallTask& task);

absl::Status Lower(Planning& planning, const CopyTask& task);
absl::Status Lower(Planning& planning, const FillTask& task);
absl::Status Lower(Planning& planning, const EmitTask& task);

absl::Status Lower(Planning& planning, const RepeatTask& task);
absl::Status Lower(Planning& planning, const WhileTask& task);
absl::Status Lower(Planning& planning, const IfTask& task);
// Returns false, having done nothing, if the current task is better left a loop.
absl::StatusOr<bool> TryToUnroll(Planning& planning, const RepeatTask& loop, int64_t count);
// How many passes of the current task should follow each other in the body of its loop.
int64_t PassesOfABody(const Planning& planning, const RepeatTask& loop, int64_t count);
// For loops that FindLoopsSideBySide has found.
absl::Status LowerAsOneLoop(Planning& planning, std::span<const TaskId> loops);

absl::Status Lower(Planning& planning, const SaveTask& task);
absl::Status Lower(Planning& planning, const SignalTask& task);
absl::Status Lower(Planning& planning, const AwaitTask& task);
absl::Status Lower(Planning& planning, const RestartTask& task);
absl::Status Lower(Planning& planning, const JoinTask& task);

}  // namespace weft
