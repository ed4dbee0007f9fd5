#pragma once

#include <memory>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "server/daemon/engine/prepared_run.h"

namespace weft {

// Makes PreparedRuns.
class RunPreparer {
 public:
  RunPreparer(DataStore& data_store, PlanCache& plans) : data_store_(data_store), plans_(plans) {}

  // Each binding's `array` is an index into `arrays`, which may hold the same data twice. Bindings
  // may come in any order. The data must have its variable's layout, and overrides its fill.
  absl::StatusOr<std::shared_ptr<PreparedRun>> Prepare(std::shared_ptr<const Program> program,
                                                       JobShape shape,
                                                       std::span<const DataRef> arrays);
  // Prepares what is left of a run, once a job has made this progress in it.
  std::shared_ptr<PreparedRun> PrepareRest(const PreparedRun& run, const JobProgress& progress);
  // Prepares a graph with no tasks, whose only input or output is the untiled data.
  std::shared_ptr<PreparedRun> PrepareTransfer(DataRef data, bool upload);

 private:
  DataRef VariablesOf(uint32_t group);

  DataStore& data_store_;
  PlanCache& plans_;
  absl::flat_hash_map<uint32_t, std::weak_ptr<StoredData>> variables_;
  absl::flat_hash_map<uint64_t, std::weak_ptr<const Program>> transfers_;  // By their bytes.
};

}  // namespace weft
