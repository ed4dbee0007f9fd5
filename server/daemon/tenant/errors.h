// A status as clients get it.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "weft/v1/error.pb.h"

namespace weft::api {

// For an error within a response. A long message is cut.
void FromStatus(const absl::Status& status, v1::Error& error);

// How a failed call ends. Together these fit the 8 KiB that clients allow trailers by default.
struct Trailers {
  std::string message;
  std::string details;  // A StatusDetails.
};
Trailers ToTrailers(const absl::Status& status);

}  // namespace weft::api
