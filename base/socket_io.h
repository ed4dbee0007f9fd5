// Bytes on a Unix stream socket, with at most one descriptor at a time. UNAVAILABLE means that the
// other end has closed.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/channel_error.h"
#include "base/unique_fd.h"

namespace weft::local {

// Never blocks. Returns how many bytes were sent, which is 0 while the socket is full. Unless `fd`
// is -1, that descriptor is sent with the first byte.
Fallible<size_t> SendSome(int socket, std::string_view bytes, int fd = -1);

struct Arrival {
  size_t bytes = 0;
  UniqueFd descriptor;
};

// Reads the bytes that have arrived, and stops after any that bring a descriptor.
Fallible<Arrival> ReceiveSome(int socket, std::span<char> room, bool wait);

// These are for a socket whose bytes only wake the reader or carry a descriptor.
Fallible<size_t> SendByte(int socket, int fd = -1);
Fallible<Arrival> ReceiveBytes(int socket, bool wait);

}  // namespace weft::local
