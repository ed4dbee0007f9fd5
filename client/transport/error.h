#pragma once

#include "absl/status/status.h"
#include "weft/v1/error.pb.h"

namespace weft::client {

// A status that carries the whole error.
absl::Status ToStatus(const v1::Error& error);

// The error that `status` carries; else one with just its code and message.
v1::Error ErrorOf(const absl::Status& status);

}  // namespace weft::client
