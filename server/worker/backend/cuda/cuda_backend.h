#pragma once

#include <memory>
#include <span>

#include "server/protocol/device_facts.h"
#include "server/worker/backend/backend.h"

namespace weft::cuda {

// `known` has the GPU of each device.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(std::span<const KnownGpu> known);

}  // namespace weft::cuda
