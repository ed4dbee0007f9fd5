#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "core/plan/plan.h"
#include "server/worker/backend/block_parts.h"
#include "server/worker/backend/cpu/step_runner.h"

namespace weft::cpu {

// Runs the steps of one Run instruction, or of a slice of it, in dependency order. Independent
// steps run in parallel, unless the previous run was too short to gain from that.
class Dag {
 public:
  Dag(const Block& block, uint32_t first_step, std::vector<StepParts> steps);

  // Starts no step after one has failed.
  absl::Status Run(const StepRunner& runner);

 private:
  class ParallelRun;

  absl::Status RunOne(const StepRunner& runner, uint32_t index) const;

  uint32_t first_step_;  // The BoundStepId of the block's first step.
  std::vector<StepParts> steps_;
  std::vector<uint32_t> predecessor_counts_;
  std::vector<std::vector<uint32_t>> successors_;
  bool is_chain_ = true;
  std::chrono::nanoseconds last_work_ = std::chrono::nanoseconds::max();
};

}  // namespace weft::cpu
