#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/daemon/machine/machine.h"
#include "server/daemon/supervisor.h"

namespace weft {

// As Machine::Start, but tries again for up to `patience` while the GPU is not ready. UNAVAILABLE
// if it still isn't then, and CANCELLED if an order to stop comes first.
absl::StatusOr<std::unique_ptr<Machine>> StartMachine(const MachineOptions& options,
                                                      absl::Duration timeout,
                                                      Supervisor& supervisor);

}  // namespace weft
