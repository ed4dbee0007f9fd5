#pragma once

#include <memory>

#include "server/worker/backend/backend.h"
#include "server/worker/backend/cuda/machine.h"

namespace weft::cuda {

// Makes an execution queue with its own streams, CUDA graphs and tables. `machine` must outlive it.
absl::StatusOr<std::unique_ptr<ExecutionQueue>> MakeQueue(
    Machine& machine, std::shared_ptr<const Executable> executable);

}  // namespace weft::cuda
