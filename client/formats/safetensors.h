#pragma once

#include "absl/status/statusor.h"
#include "client/formats/choice.h"
#include "client/formats/file.h"
#include "client/transport/array.h"

namespace weft::client {

// Reads one tensor, and none of the bytes of the others.
absl::StatusOr<Array> ReadSafetensors(const File& file, const ArrayChoice& choice);

}  // namespace weft::client
