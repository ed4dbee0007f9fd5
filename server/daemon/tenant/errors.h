// Converts a status to the forms in which clients receive errors.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "weft/v1/error.pb.h"

namespace weft::api {

// Fills in an error that is part of a response. A long message is truncated.
void FromStatus(const absl::Status& status, v1::Error& error);

// The trailers of a failed gRPC call. Together they fit in the 8 KiB that clients allow by default.
struct Trailers {
  std::string message;
  std::string details;  // A serialized v1::StatusDetails.
};
Trailers ToTrailers(const absl::Status& status);

}  // namespace weft::api
