#pragma once

#include <memory>

#include "server/worker/backend/backend.h"

namespace weft::cpu {

// A lane is a thread, which calls on oneTBB's. `progress_fd` is as Backend has it.
absl::StatusOr<std::unique_ptr<Lane>> MakeLane(std::shared_ptr<const Executable> executable,
                                               int progress_fd);

}  // namespace weft::cpu
