// Makes the copy of a kernel that its tasks need, with conversions, atomic updates and checks. All
// the names that these rewrites declare start with "weftc_".
#pragma once

#include <expected>
#include <string>
#include <vector>

#include "server/compiler/analysis/call_graph.h"
#include "server/protocol/compiler_messages.h"

namespace weft::ptx {

struct InstrumentFailure {
  absl::Status status;
  std::optional<uint32_t> pointer;  // One whose updates can't be made atomic.
};

// Returns the functions to append to the kernel's module. `module_allocates` says that some code of
// that calls malloc.
std::expected<std::vector<Function>, InstrumentFailure> Instrument(const Closure& kernel,
                                                                   const InstrumentRequest& request,
                                                                   bool module_allocates);

}  // namespace weft::ptx
