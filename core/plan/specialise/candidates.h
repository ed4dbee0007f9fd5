#pragma once

#include <expected>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/footprint/thread_footprint.h"
#include "core/plan/request.h"

namespace weft {

// A step that can be a stage of a specialised kernel.
struct Candidate {
  using Kind = SpecialisedKernel::Stage::Kind;

  // The threads that have to run.
  const ThreadBox& box() const {
    return threads.only_use_operands ? footprints->active : footprints->all;
  }
  // About how many instructions one of them runs.
  double Instructions() const { return threads.instructions * footprints->passes; }

  Kind kind = Kind::kKernel;
  KernelId kernel{};
  LaunchShape shape;
  uint32_t unit_bytes = 0;  // Of a copy or a fill.
  bool has_checks = false;
  Arguments arguments;
  Threads threads;
  std::vector<BufferId> buffers;  // One for each of the footprints' arrays.
  std::shared_ptr<const ThreadFootprints> footprints;
};

using Candidates = std::span<const Candidate>;

// Whether two buffers that aren't the same have bytes in common.
bool OverlapsAnother(const Plan& plan, BufferId buffer, std::span<const BufferId> others);

class CandidateFinder {
 public:
  CandidateFinder(const PlanRequest& request, const Plan& plan) : request_(request), plan_(plan) {}

  // The error is a note that says why the step isn't one, or null if it is no launch.
  std::expected<Candidate, const char*> OfLaunch(const Step& step);
  // Returns nothing unless the step is a plain copy or fill within its device. Call it after
  // OfLaunch for the steps around it, so that its threads have the same elements as theirs.
  std::optional<Candidate> OfMove(const Step& step) const;

 private:
  const Summary* SummaryOf(KernelId kernel) const;
  bool ListBuffers(Place place, Candidate& candidate) const;
  std::shared_ptr<const ThreadFootprints> FootprintsOf(const Summary& summary,
                                                       const Candidate& candidate);

  const PlanRequest& request_;
  const Plan& plan_;
  absl::flat_hash_map<std::string, std::shared_ptr<const ThreadFootprints>> known_;
  absl::flat_hash_map<BufferId, uint32_t> element_bytes_;  // As launches see them.
};

}  // namespace weft
