#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace weft {

// These load NVRTC into the process for good. toolchain.h says what they do. An error in the source
// is kInvalidArgument, with the log as its message.
absl::StatusOr<std::string> IdentifyNvrtc();
absl::StatusOr<std::string> BuildWithNvrtc(std::span<const std::string> flags);

}  // namespace weft
