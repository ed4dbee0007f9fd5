// Finds steps that can merge. A step's level is the number of *counted* steps on the longest path
// to it, itself included. No path joins two counted steps of one level, so any of those can merge,
// and merging makes no cycle.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/plan/plan.h"

namespace weft {

// Steps of one level merge if their keys are equal.
using MergeKey = std::array<uint32_t, 8>;

// A block's steps in groups, which are numbered in an order that their edges allow.
class Groups {
 public:
  struct Rule {
    absl::FunctionRef<bool(const Step&)> counts;
    // The key of a counted step, or nothing if the step stays alone.
    absl::FunctionRef<std::optional<MergeKey>(const Step&)> key;
    uint32_t most_members = 0;
  };

  Groups(const Plan& plan, const Block& block, const Rule& rule);

  uint32_t size() const { return starts_.size() - 1; }
  std::span<const StepId> members(StepId group) const {
    return std::span(members_).subspan(starts_[Number(group)],
                                       starts_[Number(group) + 1] - starts_[Number(group)]);
  }

  // A step for each group, with its members' place, edges and tasks, and no action yet.
  IdVector<StepId, Step> Outline(const Block& block) const;

 private:
  IdVector<StepId, StepId> group_of_;
  std::vector<StepId> members_;
  std::vector<uint32_t> starts_;
};

inline bool IsLaunch(const Step& step) { return std::holds_alternative<LaunchStep>(step.action); }

// The key under which launches merge at little loss. Every row gets as many blocks as the largest,
// so the key keeps their block counts within a factor of two.
MergeKey ShapeKey(const Step& launch, uint32_t code, uint32_t variant);

}  // namespace weft
