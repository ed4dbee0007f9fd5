// The blocks with which a kernel may be launched.
#pragma once

#include <cstdint>
#include <optional>

#include "core/graph/kernel.h"
#include "server/compiler/ptx/ir.h"

namespace weft::ptx {

// Returns the size of the largest block that the kernel allows, or of the one that it demands.
uint32_t MaxThreadsOf(const Function& entry);

std::optional<Dim3> RequiredBlockOf(const Function& entry);

}  // namespace weft::ptx
