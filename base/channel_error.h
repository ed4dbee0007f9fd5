// How sockets and rings report failure. They don't use absl::Status itself, since they are also in
// the Python client's extension, which can't load libraries that need a newer libstdc++ than its
// process has. Everything else turns their results into statuses with the functions here.
#pragma once

#include <expected>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace weft::local {

struct ChannelError {
  absl::StatusCode code = absl::StatusCode::kUnknown;
  std::string message;
  int error_number = 0;  // If not 0, this errno is the cause, and decides the status's code.
};

template <typename T = void>
using Fallible = std::expected<T, ChannelError>;

inline std::unexpected<ChannelError> Failure(absl::StatusCode code, std::string message) {
  return std::unexpected(ChannelError{code, std::move(message)});
}

inline std::unexpected<ChannelError> SystemFailure(int error_number, std::string message) {
  return std::unexpected(ChannelError{.message = std::move(message), .error_number = error_number});
}

template <typename T>
absl::Status StatusOf(const Fallible<T>& result) {
  if (result) return absl::OkStatus();
  const ChannelError& error = result.error();
  return error.error_number != 0 ? absl::ErrnoToStatus(error.error_number, error.message)
                                 : absl::Status(error.code, error.message);
}

template <typename T>
absl::StatusOr<T> ToStatusOr(Fallible<T>&& result) {
  if (!result) return StatusOf(result);
  return *std::move(result);
}

}  // namespace weft::local
