// Finds `while` loops that can run side by side, as one loop in which each step has its own loop's
// flag for a guard. The batch pass then merges their launches.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/plan/lower/planning.h"

namespace weft {

// A stretch of a list of tasks, in another order that gives the same result.
struct SideBySide {
  std::vector<TaskId> before;
  std::vector<TaskId> loops;  // At least two.
  std::vector<TaskId> after;

  size_t size() const { return before.size() + loops.size() + after.size(); }
};

// Looks for loops to run beside the first of these tasks.
std::optional<SideBySide> FindLoopsSideBySide(Planning& planning, std::span<const TaskId> tasks);

absl::Status Lower(Planning& planning, const SideBySide& stretch);

}  // namespace weft
