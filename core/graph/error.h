// Errors that carry their subject (file, line, task, data and job).
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/status_macros.h"

namespace weft {

// A place in the user's own text.
struct Location {
  std::string file;
  uint32_t line = 0;

  bool operator==(const Location&) const = default;
};

// What an error is about. It is a payload of the absl::Status, and reaches clients as structured
// details.
struct ErrorDetails {
  Location location;
  std::string task;
  std::string data;
  uint64_t job = 0;
};

// "file:line: problem\n  advice", leaving out what is empty.
absl::Status MakeError(absl::StatusCode code, const ErrorDetails& details, std::string_view problem,
                       std::string_view advice = "");

// Attaches the details without changing the message.
absl::Status WithDetails(absl::Status status, const ErrorDetails& details);
ErrorDetails DetailsOf(const absl::Status& status);

}  // namespace weft
