// Errors that carry their subject (file, line, task, data and job), and macros to propagate them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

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

#define WEFT_RETURN_IF_ERROR(expression)                                                \
  do {                                                                                  \
    if (absl::Status weft_status = (expression); !weft_status.ok()) return weft_status; \
  } while (false)

#define WEFT_JOIN_TOKENS(a, b) a##b
#define WEFT_JOIN(a, b) WEFT_JOIN_TOKENS(a, b)

#define WEFT_ASSIGN_OR_RETURN(target, expression)                                                 \
  auto WEFT_JOIN(weft_result_, __LINE__) = (expression);                                          \
  if (!WEFT_JOIN(weft_result_, __LINE__).ok()) return WEFT_JOIN(weft_result_, __LINE__).status(); \
  target = *std::move(WEFT_JOIN(weft_result_, __LINE__))  // NOLINT(bugprone-macro-parentheses)
