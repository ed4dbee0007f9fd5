#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace weft {

// The NVRTC toolchain of weft-compile; server/protocol/toolchain.h says what the two commands do.
// Both load NVRTC for the life of the process. An error in the source is INVALID_ARGUMENT, with the
// log as its message.
absl::StatusOr<std::string> IdentifyNvrtc();
absl::StatusOr<std::string> BuildWithNvrtc(std::span<const std::string> flags);

}  // namespace weft
