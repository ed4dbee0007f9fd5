// Bytes on a Unix stream socket, with at most one descriptor at a time. UNAVAILABLE means that the
// other end has closed.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace weft::local {

// Returns how many went, which is 0 while the socket is full: it never blocks. `fd`, unless it is
// -1, goes with the first.
absl::StatusOr<size_t> SendSome(int socket, std::string_view bytes, int fd = -1);

struct Arrival {
  size_t bytes = 0;
  UniqueFd descriptor;
};

// Takes what has come, and stops after the bytes that bring a descriptor.
absl::StatusOr<Arrival> ReceiveSome(int socket, std::span<char> room, bool wait);

// For a socket whose bytes say nothing: they only wake its reader, or carry a descriptor.
absl::StatusOr<size_t> SendByte(int socket, int fd = -1);
absl::StatusOr<Arrival> ReceiveBytes(int socket, bool wait);

}  // namespace weft::local
