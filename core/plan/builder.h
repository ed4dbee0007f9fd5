#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/graph/graph.h"
#include "core/plan/parts.h"
#include "core/plan/plan.h"

namespace weft {

// Writes a plan from front to back, and gives each step the edges that its buffers imply.
class PlanBuilder {
 public:
  // Something with no bytes that orders the tasks that name it, as data would.
  struct Lock {
    uint64_t key = 0;
    bool exclusive = false;
  };

  // With `serial`, every step comes after the one before.
  PlanBuilder(const Graph& graph, bool serial);

  Plan& plan() { return plan_; }

  BufferId AddBuffer(Buffer buffer);
  // Declares that the buffers share memory, so the first writer of `fresh` waits for all users of
  // `former`.
  void Inherit(BufferId fresh, BufferId former);

  void BeginTask(TaskId task, std::span<const Lock> locks);
  // Begins a task that shares its steps with the tasks since BeginTask. None of them may have added
  // work yet.
  void ContinueTask(TaskId task, std::span<const Lock> locks);
  void EndTask();
  // Steps that are added from here on belong to the end of the job, and to no task.
  void LeaveTasks() { task_.reset(); }
  std::optional<TaskId> task() const { return task_; }

  // Adds the task's own work, which also waits for the task's locks and its `after`.
  // If `parts` has any of a buffer's, the step uses no more of that buffer.
  void AddWork(Step&& step, std::span<const Part> parts = {});
  // Makes the rest of the task's work wait for what it has added so far.
  void AfterWorkSoFar();
  // Adds a step on the task's behalf, such as a copy for coherence.
  StepId AddSupport(Step&& step, std::span<const Part> parts = {});
  // Steps that are added from here on do nothing while the word is 0.
  void SetGuard(std::optional<Address> word) { guard_ = word; }

  LabelId TaskLabel(TaskId id);

  // Adds the label of an error: the current task's label, followed by `text`.
  LabelId AddProblem(std::string_view text, std::string_view advice, std::string data);

  // Whether any task has `after` or `path`.
  bool OrdersTasks() const { return !awaited_tasks_.empty(); }
  size_t steps_in_block() const { return block_.steps.size(); }

  // Both end the current block. Next returns the position of the next instruction.
  uint32_t Next();
  uint32_t Append(Instruction instruction);

 private:
  // Who uses something in the current block.
  struct Users {
    uint32_t block = 0;
    std::optional<StepId> writer;
    StepIds readers;  // Since the writer.
  };

  // A task's name, file, line and kind.
  using LabelKey = std::tuple<std::string_view, uint32_t, uint32_t, size_t>;

  Users& Current(Users& users) const;
  static void AppendConflicts(const Users& users, bool write, auto& after);
  void Record(Users& users, bool write, StepId step) const;
  StepId Add(Step&& step, std::span<const StepId> after, std::span<const Part> parts = {});
  void JoinCrowds(const Step& step, std::span<const Part> parts);
  void AddEdgesOfParts(const Step& step, std::span<const Part> parts);

  const Graph& graph_;
  const bool serial_;
  Plan plan_;
  Block block_;
  uint32_t block_number_ = 1;
  uint64_t step_count_ = 0;  // In all blocks.
  IdVector<BufferId, Users> buffer_users_;
  absl::flat_hash_map<BufferId, PartUsers> part_users_;  // Since each buffer's writer.
  std::optional<Address> guard_;
  absl::flat_hash_map<uint64_t, Users> lock_users_;
  absl::flat_hash_map<TaskId, Users> awaited_tasks_;  // The writer is the task's last step.
  absl::flat_hash_map<LabelKey, LabelId> labels_;
  std::optional<std::pair<LabelKey, LabelId>> last_label_;

  std::optional<TaskId> task_;
  std::vector<TaskId> sharers_;  // The tasks since BeginTask.
  LabelIds sharers_labels_;
  std::vector<Lock> locks_;            // The locks of all the sharers.
  std::vector<StepId> prerequisites_;  // What the task's work waits for.
  std::vector<StepId> work_;
  std::vector<StepId> edges_;  // Of the step that is being added.
};

}  // namespace weft
