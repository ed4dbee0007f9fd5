#pragma once

#include <memory>

#include "server/worker/backend/backend.h"

namespace weft::cpu {

// Makes an execution queue with its own thread, which shares work with oneTBB's threads. It signals
// `progress_fd` as Backend::progress_fd describes.
absl::StatusOr<std::unique_ptr<ExecutionQueue>> MakeQueue(
    std::shared_ptr<const Executable> executable, int progress_fd);

}  // namespace weft::cpu
