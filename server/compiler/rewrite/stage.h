// Turns a kernel into a piece of a chained entry. Besides what relocate.h does:
//
// - Where it would end, it goes on to whatever follows the piece, unless other threads may count on
//   its being gone. Such a piece is the only stage of its launch.
// - Its non-coherent loads are plain ones, since an earlier stage may have written what they read.
#pragma once

#include "absl/status/statusor.h"
#include "server/compiler/analysis/call_graph.h"
#include "server/protocol/compiler_messages.h"

namespace weft::ptx {

// Fails if the kernel is long, or does something that a piece can't.
absl::StatusOr<StageCode> MakeStage(const Closure& kernel, const VariantRequest& request);

}  // namespace weft::ptx
