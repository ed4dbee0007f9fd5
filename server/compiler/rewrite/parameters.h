// Makes a kernel read its arguments from registers and memory, as relocate.h describes.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "server/compiler/ptx/ir.h"
#include "server/compiler/rewrite/relocate.h"

namespace weft::ptx {

// Changes the entry's body, and returns the number of words that its arguments take. The entry must
// have been verified, and its names are no longer bound afterwards.
absl::StatusOr<uint32_t> MoveParameters(Function& entry, const Destination& destination);

}  // namespace weft::ptx
