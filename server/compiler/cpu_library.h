// Has weft-compile turn kernels of PTX into a shared library for the CPU.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/graph/kernel.h"
#include "server/compiler/runner.h"
#include "server/protocol/compiler_messages.h"

namespace weft {

// Returns the library's bytes. `kernels` are those of the request, which an error blames.
absl::StatusOr<std::string> BuildCpuLibrary(std::string_view ptx, const CpuRequest& request,
                                            std::span<const Kernel* const> kernels,
                                            const CompileTools& tools);

}  // namespace weft
