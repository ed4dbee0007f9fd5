// Turns a graph's formulas into a plan's, with what the planner knows worked in.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/graph/graph.h"
#include "core/plan/plan.h"

namespace weft {

class LateValues {
 public:
  LateValues(const Graph& graph, Plan& plan)
      : graph_(graph), plan_(plan), builder_(plan.formulas) {}

  FormulaBuilder& builder() { return builder_; }

  // The index of a loop that is being written out, or nothing for one that runs.
  void SetIndex(uint32_t depth, std::optional<int64_t> index);
  std::optional<int64_t> IndexAt(uint32_t depth) const { return indices_[depth]; }
  // From here on, the current task's scalars are in the counters from this one on.
  void SetFirstScalar(uint32_t counter);

  // Takes a term of the graph, and returns one of the plan.
  Term Resolve(Term term);
  View Resolve(View view);

  // Returns the number, or else a stand-in, and lists the formula for the next Take.
  int64_t Use(Term term, LateValue where);
  // Returns the list for a step that has just been made.
  LateId Take();

 private:
  const Graph& graph_;
  Plan& plan_;
  FormulaBuilder builder_;
  std::array<std::optional<int64_t>, kMaxNesting> indices_;
  uint32_t first_scalar_ = 0;
  absl::flat_hash_map<FormulaId, Term> resolved_;
  std::vector<LateValue> listed_;
};

}  // namespace weft
