// Most tasks of a long graph do what an earlier one does, on other arrays or tiles of the same type
// and shape. Such a task needn't be parsed or checked whole: it takes the work of its *model*.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/daemon/check/task_checker.h"

namespace weft::check {

// Finds models for the packed tasks of one scope. The tasks' bytes must outlive this object.
class LikeTasks {
 public:
  LikeTasks(GraphBuilder& builder, Scope& scope) : builder_(builder), scope_(scope) {}

  // Makes `wire` the current task. If the task has a model, this returns the task's message without
  // its work, and else null.
  const v1::Task* Match(std::string_view wire);
  // Gives `task` the work of the current task's model, with the current task's operands.
  void CopyWork(Task& task) const;
  // Offers the current task, which had no model and has been checked whole, as a model.
  void Learn(TaskId checked);

 private:
  struct KnownOperand {
    PieceRef piece;
    uint32_t form = 0;  // Equal for operands that checking treats alike; 0 if it is like no other.
  };

  bool Read(std::string_view wire);
  bool ReadWork(std::string_view wire, bool for_each);
  KnownOperand Examine(std::string_view wire, bool for_each);

  GraphBuilder& builder_;
  Scope& scope_;
  // Operands by their bytes, in one map for kernels and one for for_each tasks.
  std::array<absl::flat_hash_map<std::string_view, KnownOperand>, 2> operands_;
  absl::flat_hash_map<std::string, uint32_t> forms_;
  absl::flat_hash_map<std::string, TaskId> models_;  // By key.

  // These describe the current task. Its key is the bytes of its work, with a form in place of each
  // operand.
  std::string key_;  // Empty if the task can have no model.
  std::vector<PieceRef> pieces_;
  std::string heading_bytes_;  // All but its work.
  TaskId model_{};

  // Kept so that a task costs no allocation.
  v1::Task heading_;
  std::string parsed_bytes_;  // What `heading_` was parsed from.
  v1::Operand operand_;
  std::string form_;
};

}  // namespace weft::check
