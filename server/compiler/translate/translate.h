// Translates PTX to C++, one statement for each instruction, so that the CPU runs the code that a
// GPU does. The result includes prelude/translated/, and exports what server/protocol/cpu_abi.h
// says.
#pragma once

#include <expected>
#include <string>

#include "server/compiler/ptx/ir.h"
#include "server/protocol/compiler_messages.h"

namespace weft::ptx {

// Only what the request's kernels reach has to be code that the CPU can run.
std::expected<std::string, CpuRefusal> TranslateToCpp(const Module& module,
                                                      const CpuRequest& request);

}  // namespace weft::ptx
