#pragma once

#include <memory>

#include "server/worker/backend/backend.h"

namespace weft::cpu {

// An execution queue is a thread, which calls on oneTBB's. `progress_fd` is as Backend has it.
absl::StatusOr<std::unique_ptr<ExecutionQueue>> MakeQueue(
    std::shared_ptr<const Executable> executable, int progress_fd);

}  // namespace weft::cpu
