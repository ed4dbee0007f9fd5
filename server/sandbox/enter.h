// How a worker or a compiler confines itself before it sees any tenant's input. The Enter functions
// do nothing unless weftd asked for the sandbox, and fail if the process has a second thread.
#pragma once

#include <filesystem>
#include <vector>

#include "absl/status/status.h"

namespace weft {

// weftd sets this environment variable to ask for the sandbox. It lists paths to hide, one a line.
constexpr char kConfineVariable[] = "WEFT_CONFINE";

// The CUDA driver's cache, relative to a worker's working directory.
constexpr char kDriverCache[] = "driver";

// Afterwards the process can read only libraries and its working directory. A GPU worker can also
// use the GPUs and the driver's cache.
absl::Status EnterWorkerSandbox(bool gpu);

// Afterwards the process can write only its working directory. It can read and run the system's
// compilers, and those whose programs or libraries `tools` names.
absl::Status EnterCompilerSandbox(const std::vector<std::filesystem::path>& tools);

// Returns why this Linux kernel can't confine a process, or OK. It tries on a temporary thread.
absl::Status ProbeSandbox();

}  // namespace weft
