#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/daemon/machine/machine.h"
#include "server/daemon/supervisor.h"

namespace weft {

// Calls Machine::Start, and retries for up to `timeout` while the GPU is not ready. Returns
// UNAVAILABLE if time runs out, and CANCELLED if the supervisor asks for a stop first.
absl::StatusOr<std::unique_ptr<Machine>> StartMachine(const MachineOptions& options,
                                                      absl::Duration timeout,
                                                      Supervisor& supervisor);

}  // namespace weft
