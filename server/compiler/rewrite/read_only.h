#pragma once

#include "server/compiler/ptx/ir.h"
#include "server/protocol/compiler_messages.h"

namespace weft::ptx {

// Makes loads of read-only arrays non-coherent, which lets the assembler move them ahead of stores.
// NVRTC does so only for loads that it hasn't made into vectors. The entry must have been verified.
void MarkReadOnlyLoads(Function& entry, const ReadOnlyRequest& request);

}  // namespace weft::ptx
