#pragma once

#include <poll.h>

#include <optional>
#include <vector>

#include "core/graph/error.h"
#include "server/protocol/codec.h"
#include "server/protocol/frame_socket.h"

namespace weft {

// Exchanges messages, each with at most one descriptor, with another process. It is not
// thread-safe. UNAVAILABLE means that the other end has closed. Any error leaves the channel
// unusable.
template <typename Out, typename In>
class Channel {
 public:
  struct Received {
    In message;
    UniqueFd fd;
  };

  explicit Channel(UniqueFd socket, uint64_t max_incoming_bytes = uint64_t{1} << 32)
      : frames_(std::move(socket), max_incoming_bytes) {}

  int fd() const { return frames_.fd(); }

  // These three never block. The descriptor is duplicated.
  void Queue(const Out& message, int fd = -1) {
    frames_.Queue([&](std::string& bytes) { Codec<Out>::Append(message, bytes); }, fd);
  }
  // Returns true if bytes remain, in which case call it again when fd() is writable.
  absl::StatusOr<bool> Flush() { return frames_.Flush(); }
  // The messages that one read completes, perhaps none. Call it again while fd() can be read.
  absl::StatusOr<std::vector<Received>> Receive() {
    WEFT_RETURN_IF_ERROR(frames_.Read());
    std::vector<Received> all;
    while (true) {
      WEFT_ASSIGN_OR_RETURN(std::optional<Received> next, Next());
      if (!next) return all;
      all.push_back(*std::move(next));
    }
  }

  // These two block.
  absl::Status Send(const Out& message, int fd = -1) {
    Queue(message, fd);
    while (true) {
      WEFT_ASSIGN_OR_RETURN(const bool remain, Flush());
      if (!remain) return absl::OkStatus();
      frames_.Wait(POLLOUT);
    }
  }
  absl::StatusOr<Received> ReceiveOne() {
    while (true) {
      WEFT_ASSIGN_OR_RETURN(std::optional<Received> next, Next());
      if (next) return *std::move(next);
      frames_.Wait(POLLIN);
      WEFT_RETURN_IF_ERROR(frames_.Read());
    }
  }

 private:
  absl::StatusOr<std::optional<Received>> Next() {
    WEFT_ASSIGN_OR_RETURN(std::optional<FrameSocket::Frame> frame, frames_.NextFrame());
    if (!frame) return std::nullopt;
    WEFT_ASSIGN_OR_RETURN(In message, Codec<In>::Parse(frame->bytes));
    return Received{std::move(message), std::move(frame->fd)};
  }

  FrameSocket frames_;
};

}  // namespace weft
