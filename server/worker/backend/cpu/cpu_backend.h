#pragma once

#include <memory>

#include "server/worker/backend/backend.h"

namespace weft::cpu {

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend();

}  // namespace weft::cpu
