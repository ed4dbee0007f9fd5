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
  // The buffers share memory, so the new one's first writer waits for all users of the old.
  void Inherit(BufferId fresh, BufferId former);

  void BeginTask(TaskId task, std::span<const Lock> locks);
  // Begins a task that shares its work with those since BeginTask, none of which has added any yet.
  void ContinueTask(TaskId task, std::span<const Lock> locks);
  void EndTask();
  // What the end of the job does, it does for no task.
  void LeaveTasks() { task_.reset(); }
  std::optional<TaskId> task() const { return task_; }

  // The task's own work, which also waits for its locks and its `after`.
  void AddWork(Step&& step);
  // The rest of its work waits for this part.
  void AfterWorkSoFar();
  // What is done on its behalf, such as a copy for coherence.
  StepId AddSupport(Step&& step);

  // The current task's label and then the text, as an error.
  LabelId AddProblem(std::string_view text, std::string_view advice, std::string data);

  // These end the current block. Next is the position of the next instruction.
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
  StepId Add(Step&& step, std::span<const StepId> after);
  LabelId TaskLabel(TaskId id);

  const Graph& graph_;
  const bool serial_;
  Plan plan_;
  Block block_;
  uint32_t block_number_ = 1;
  uint64_t step_count_ = 0;  // In all blocks.
  IdVector<BufferId, Users> buffer_users_;
  absl::flat_hash_map<uint64_t, Users> lock_users_;
  absl::flat_hash_map<TaskId, Users> awaited_tasks_;  // The writer is the task's last step.
  absl::flat_hash_map<LabelKey, LabelId> labels_;
  std::optional<std::pair<LabelKey, LabelId>> last_label_;

  std::optional<TaskId> task_;
  std::vector<TaskId> sharers_;  // The tasks since BeginTask,
  LabelIds sharers_labels_;      // their labels,
  std::vector<Lock> locks_;      // and their locks.
  std::vector<StepId> gate_;     // What the task's work waits for.
  std::vector<StepId> work_;
  std::vector<StepId> edges_;  // Of the step in hand.
};

}  // namespace weft
