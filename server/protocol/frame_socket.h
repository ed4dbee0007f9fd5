#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace weft {

// The two ends of a Unix stream socket.
absl::StatusOr<std::pair<UniqueFd, UniqueFd>> MakeSocketPair();

// Sends and receives frames of bytes, each with at most one descriptor, over a Unix stream socket
// whose other end is distrusted. Only Wait blocks. UNAVAILABLE means that the other end has closed.
class FrameSocket {
 public:
  struct Frame {
    std::string_view bytes;  // Valid until the next Read.
    UniqueFd fd;
  };

  FrameSocket(UniqueFd socket, uint64_t max_incoming_bytes)
      : socket_(std::move(socket)), max_incoming_bytes_(max_incoming_bytes) {}

  int fd() const { return socket_.get(); }

  // `append` adds the frame's bytes to its argument. The descriptor, unless -1, is duplicated.
  void Queue(absl::FunctionRef<void(std::string&)> append, int fd);
  // Sends what the socket will take, and returns true if bytes remain.
  absl::StatusOr<bool> Flush();

  // Read buffers some of what has arrived. NextFrame returns a frame once all of it is buffered.
  absl::Status Read();
  absl::StatusOr<std::optional<Frame>> NextFrame();

  // Blocks until one of the poll(2) events occurs.
  void Wait(short events) const;

 private:
  struct Attachment {
    uint64_t at = 0;  // In out_, the start of its frame.
    UniqueFd fd;
  };

  UniqueFd socket_;
  uint64_t max_incoming_bytes_;

  std::string out_;
  uint64_t sent_ = 0;
  std::deque<Attachment> out_fds_;
  absl::Status queue_error_;

  std::string in_;
  uint64_t taken_ = 0;
  std::deque<UniqueFd> in_fds_;
};

}  // namespace weft
