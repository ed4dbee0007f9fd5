// The places at which a job can be suspended: each await and emit, the end of each pass of a loop,
// and for a job that asks, some cuts in its straight-line work.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "core/plan/request.h"

namespace weft {

struct Planning;

class Stops {
 public:
  explicit Stops(Planning& planning);

  // Makes the next instruction a stop, from which the job goes on with this task.
  absl::Status AddBefore(TaskId task);
  // Adds a stop with an instruction of its own, if the task is one of those chosen for a cut.
  absl::Status CutBefore(TaskId task);
  // For the innermost loop. Call Probe(head) once its body has been lowered.
  void AddAfterPass(TaskId loop, uint32_t head, uint32_t passes);

  // Listing every piece at every stop would take quadratic time, and few jobs ever stop. So a job
  // that has stopped is lowered again after LookFor. When Probe reaches that instruction, it leaves
  // the pieces in found() and ends the lowering with CANCELLED.
  void LookFor(uint32_t instruction) { wanted_ = instruction; }
  absl::Status Probe(uint32_t instruction);
  std::optional<std::vector<PieceAtStop>>& found() { return found_; }

 private:
  void FindVariableUsers();
  void ChooseCuts();
  void Add(uint32_t instruction, TaskId task, bool after_pass, uint32_t passes = 1);

  Planning& planning_;
  std::vector<TaskId> cuts_;  // Ascending.
  // The range of top-level tasks, with their bodies, from the first to the last that can reach a
  // module's variables.
  TaskId variables_begin_{};
  TaskId variables_end_{};
  std::optional<uint32_t> wanted_;
  std::optional<std::vector<PieceAtStop>> found_;
};

// The error for a ResumePoint that is not in its graph.
absl::Status NoSuchPoint();

}  // namespace weft
