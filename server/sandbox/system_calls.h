#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace weft {

enum class SandboxRole : uint8_t { kCpuWorker, kGpuWorker, kCompiler };

// Restricts the calling thread, and the threads and processes that it starts, to the system calls
// that the role needs. Other calls fail with ENOSYS, and forbidden arguments with EPERM.
absl::Status FilterSystemCalls(SandboxRole role);

}  // namespace weft
