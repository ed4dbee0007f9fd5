// Macros that return an absl::Status to the caller if it is an error.
#pragma once

#include "absl/status/statusor.h"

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
