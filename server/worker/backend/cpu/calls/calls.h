// Library calls on the CPU.
#pragma once

#include "absl/status/status.h"
#include "core/plan/plan.h"
#include "server/worker/backend/call_addresses.h"

namespace weft::cpu {

// Many threads call it at once, some of them oneTBB's. An error fails the job, and the caller names
// the task in it.
absl::Status RunCall(const CallStep& step, const CallAddresses& addresses);

}  // namespace weft::cpu
