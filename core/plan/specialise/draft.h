#pragma once

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/plan/specialise/candidates.h"

namespace weft {

// One launch of a specialised kernel, with every number known.
struct Draft {
  // The values of one of the kernel's numbers, pass by pass. A word with patches has just one.
  struct Series {
    std::vector<int64_t> values;
    std::vector<Patch> patches;  // They count from the word's start.
  };

  // `stages` has one for each candidate, with only what its schedule adds. This takes as many of
  // them as keep the code short, and rolls those that repeat into loops.
  Draft(Candidates candidates, std::vector<SpecialisedKernel::Stage> stages);

  // Sets the kernel's own boxes.
  void SetBoxes(const ThreadBox& box, const ThreadBox& inner);

  size_t length = 0;            // How many stages it took.
  SpecialisedKernel kernel;     // Its numbers are all 0.
  std::vector<Series> numbers;  // In the order of ForEachNumber.
  std::vector<BufferId> buffers;
  std::vector<BufferId> targets;
  Dim3 grid;
  uint32_t shared_bytes = 0;
};

void ForEachNumber(SpecialisedKernel& kernel,
                   absl::FunctionRef<void(SpecialisedKernel::Number&)> visit);

// Collects a plan's drafts. Those that differ only in their numbers share a kernel, and the numbers
// in which they differ are its arguments.
class DraftTable {
 public:
  // Adds all the drafts, or none if the plan would then have too many kernels. Returns the number
  // of the first.
  std::optional<size_t> Add(std::vector<Draft> drafts);

  // Returns a launch for each draft. The kernels are numbered from `first`.
  std::vector<LaunchStep> Finish(KernelId first, std::vector<SpecialisedKernel>& kernels) &&;

 private:
  std::vector<Draft> drafts_;
  std::vector<std::vector<size_t>> families_;
};

}  // namespace weft
