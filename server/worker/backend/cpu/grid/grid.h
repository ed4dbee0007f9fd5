// Runs kernels that were compiled for the CPU.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "core/graph/graph.h"

namespace weft {

// Runs a whole launch on the calling thread and, if it is worth waking them, on oneTBB's.
// Thread-safe. `entry` is what dlsym gives for EntryPoint::symbol.
//
// With `rows` of 0 the launch is plain and `bytes` are its arguments. Otherwise `bytes` is a table
// of so many rows, laid out as kernel.h says, and shape.grid is ignored.
//
// A failed assert, a trap, or a barrier that can't complete ends the launch with an error.
absl::Status RunGrid(void* entry, const LaunchShape& shape, uint32_t rows, std::string_view bytes);

// Where a module's variable is, given what dlsym gives for one of TargetCode::symbols.
inline void* VariableAddress(const void* symbol) { return *static_cast<void* const*>(symbol); }

}  // namespace weft
