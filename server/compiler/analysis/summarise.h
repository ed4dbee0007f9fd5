// Reads a kernel's summary from its PTX.
#pragma once

#include <cstdint>
#include <optional>

#include "core/graph/summary.h"
#include "server/compiler/analysis/call_graph.h"

namespace weft::ptx {

// For a for_each, the kernel is its *probe*, which runs the body once, at the index that its last
// `indices` parameters give.
Summary Summarise(const Closure& kernel, std::optional<uint32_t> indices);

}  // namespace weft::ptx
