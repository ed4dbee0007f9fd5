#pragma once

#include <memory>
#include <span>

#include "server/worker/backend/backend.h"

namespace weft::cuda {

// `ordinals` has the GPU of each device.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(std::span<const int> ordinals);

}  // namespace weft::cuda
