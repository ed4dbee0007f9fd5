#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "server/worker/backend/backend.h"
#include "server/worker/backend/bound_plan.h"
#include "server/worker/backend/cpu/library.h"

namespace weft::cpu {

// Runs single steps of one execution queue on the CPU. Its errors name the task.
class StepRunner {
 public:
  StepRunner(const Executable& executable, const BoundPlan& bound);

  // Loads and checks the step's code.
  absl::Status Prepare(BoundStepId id);
  // Runs parts [first, end) of a step that has been prepared; see PartsOf. Thread-safe.
  absl::Status RunPart(BoundStepId id, uint32_t first, uint32_t end) const;

 private:
  absl::StatusOr<void*> FindTarget(const Step& step);
  absl::StatusOr<void*> FindEntry(KernelId kernel, const Step& step);
  absl::Status RunStage(BoundStepId id, uint32_t stage) const;
  absl::Status RunCalls(const CallStep& call) const;
  absl::StatusOr<void*> Find(const KernelCode& code, const std::string& path,
                             const std::string& symbol, Place place);

  const Executable& executable_;
  const BoundPlan& bound_;
  std::set<std::string> paths_with_symbol_steps_;
  std::map<std::pair<std::string, Place>, std::unique_ptr<Library>> libraries_;
  IdVector<BoundStepId, void*> targets_;  // A launch's entry, or a SymbolStep's variable.
  std::map<std::pair<KernelId, Place>, void*> chained_entries_;
};

}  // namespace weft::cpu
