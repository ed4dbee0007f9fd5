#pragma once

#include "absl/status/status.h"
#include "weft/v1/error.pb.h"

namespace weft::client {

// Returns a status that carries the whole Error message as a payload.
absl::Status ToStatus(const v1::Error& error);

// Returns the Error that `status` carries, or else one with just the status's code and message.
v1::Error ErrorOf(const absl::Status& status);

}  // namespace weft::client
