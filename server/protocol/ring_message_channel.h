#pragma once

#include <poll.h>

#include <memory>
#include <optional>
#include <vector>

#include "base/ring_channel.h"
#include "base/socket_io.h"
#include "base/unique_fd.h"
#include "core/graph/error.h"
#include "server/protocol/codec.h"

namespace weft {

// The end that makes the rings is the one that may send descriptors.
enum class RingEnd : uint8_t { kMaker, kJoiner };

// Like Channel, but messages go through shared memory, so two busy processes make no system calls.
// It is not thread-safe. UNAVAILABLE means that the other end has closed. Any error leaves the
// channel unusable.
template <typename Out, typename In, RingEnd kEnd>
class RingMessageChannel {
 public:
  struct Received {
    In message;
    UniqueFd fd;
  };

  // The joining end blocks here until the other end has made the rings.
  explicit RingMessageChannel(UniqueFd socket, uint64_t max_incoming_bytes = uint64_t{1} << 40)
      : rings_(Open(std::move(socket), max_incoming_bytes)) {}

  // Call rings() only if this is OK.
  const absl::Status& status() const { return rings_.status(); }
  local::RingChannel& rings() const { return **rings_; }
  int fd() const { return rings_.ok() ? rings().fd() : -1; }
  uint64_t queued_bytes() const { return rings_.ok() ? rings().queued_bytes() : 0; }

  // These never block. The descriptor is duplicated.
  void Queue(const Out& message, int fd = -1) {
    if (!rings_.ok()) return;
    rings().Queue(0, [&](std::string& bytes) { Codec<Out>::Append(message, bytes); }, fd);
  }
  // Returns true if bytes remain, in which case call it again when fd() is readable.
  absl::StatusOr<bool> Flush() {
    return rings_.ok() ? local::ToStatusOr(rings().Flush()) : rings_.status();
  }
  // The next message, if all of it has come. It doesn't notice that the other end has closed.
  absl::StatusOr<std::optional<Received>> Next() {
    WEFT_RETURN_IF_ERROR(rings_.status());
    WEFT_ASSIGN_OR_RETURN(std::optional<local::RingChannel::Frame> frame,
                          local::ToStatusOr(rings().Next()));
    if (!frame) return std::nullopt;
    absl::StatusOr<In> message = Codec<In>::Parse(frame->bytes);
    WEFT_RETURN_IF_ERROR(message.status());
    return absl::StatusOr<std::optional<Received>>(
        std::in_place, std::in_place, *std::move(message), std::move(frame->descriptor));
  }
  // The messages that have come, perhaps none. Call it again while fd() can be read.
  absl::StatusOr<std::vector<Received>> Receive() {
    WEFT_RETURN_IF_ERROR(rings_.status());
    const absl::Status socket = local::StatusOf(rings().ReadSocket());
    rings().Sleep();
    std::vector<Received> all;
    while (true) {
      WEFT_ASSIGN_OR_RETURN(std::optional<Received> next, Next());
      if (!next) break;
      all.push_back(*std::move(next));
    }
    if (all.empty() && !socket.ok()) return socket;
    return all;
  }

  // These two block.
  absl::Status Send(const Out& message, int fd = -1) {
    Queue(message, fd);
    while (true) {
      WEFT_ASSIGN_OR_RETURN(const bool remain, Flush());
      if (!remain) return absl::OkStatus();
      WEFT_RETURN_IF_ERROR(Wait());
    }
  }
  absl::StatusOr<Received> ReceiveOne() {
    WEFT_RETURN_IF_ERROR(rings_.status());
    for (absl::Status socket;; socket = Wait()) {
      rings().Sleep();
      WEFT_ASSIGN_OR_RETURN(std::optional<Received> next, Next());
      if (next) return *std::move(next);
      WEFT_RETURN_IF_ERROR(socket);
    }
  }

 private:
  static absl::StatusOr<std::unique_ptr<local::RingChannel>> Open(UniqueFd socket,
                                                                  uint64_t max_incoming_bytes) {
    if (kEnd == RingEnd::kMaker)
      return local::ToStatusOr(local::RingChannel::Make(std::move(socket), max_incoming_bytes));
    WEFT_ASSIGN_OR_RETURN(const local::Arrival memory,
                          local::ToStatusOr(local::ReceiveBytes(socket.get(), /*wait=*/true)));
    return local::ToStatusOr(
        local::RingChannel::Join(std::move(socket), memory.descriptor, max_incoming_bytes));
  }

  absl::Status Wait() {
    pollfd ready = {.fd = fd(), .events = POLLIN};
    TEMP_FAILURE_RETRY(poll(&ready, 1, -1));
    return local::StatusOf(rings().ReadSocket());
  }

  absl::StatusOr<std::unique_ptr<local::RingChannel>> rings_;
};

}  // namespace weft
