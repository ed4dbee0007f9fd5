#pragma once

#include <memory>

#include "server/worker/backend/backend.h"
#include "server/worker/backend/cuda/machine.h"

namespace weft::cuda {

// An execution queue is a stream, with CUDA graphs and tables of its own.
absl::StatusOr<std::unique_ptr<ExecutionQueue>> MakeQueue(
    Machine& machine, std::shared_ptr<const Executable> executable);

}  // namespace weft::cuda
