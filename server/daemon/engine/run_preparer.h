#pragma once

#include <cstdint>
#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/daemon/engine/job.h"

namespace weft {

class RunPreparer {
 public:
  RunPreparer(DataStore& data_store, PlanCache& plans) : data_store_(data_store), plans_(plans) {}

  absl::StatusOr<std::shared_ptr<PreparedRun>> Prepare(RunShape shape);
  // What is left of a run once a job of it has made this progress.
  std::shared_ptr<PreparedRun> PrepareRest(const PreparedRun& run, const JobProgress& progress);
  // Of a graph with no tasks, which has the untiled data as its input, or as its output.
  std::shared_ptr<PreparedRun> PrepareTransfer(DataRef data, bool upload);

 private:
  DataRef VariablesOf(uint32_t group);

  DataStore& data_store_;
  PlanCache& plans_;
  absl::flat_hash_map<uint32_t, std::weak_ptr<StoredData>> variables_;
  absl::flat_hash_map<uint64_t, std::weak_ptr<const Program>> transfers_;  // By their bytes.
};

}  // namespace weft
