#include "server/protocol/frame_socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/socket_io.h"
#include "core/graph/error.h"

namespace weft {
namespace {

struct Header {
  uint64_t bytes : 63;
  uint64_t has_fd : 1;
};

constexpr size_t kReadBytes = 256 << 10;
// A buffer that one huge frame has stretched beyond this is given back.
constexpr size_t kKeptBufferBytes = 8 << 20;

void DropFront(std::string& buffer, uint64_t bytes) {
  buffer.erase(0, bytes);
  if (buffer.empty() && buffer.capacity() > kKeptBufferBytes) buffer.shrink_to_fit();
}

}  // namespace

absl::StatusOr<std::pair<UniqueFd, UniqueFd>> MakeSocketPair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return absl::ErrnoToStatus(errno, "can't make a socket pair");
  }
  return std::pair(UniqueFd(ends[0]), UniqueFd(ends[1]));
}

void FrameSocket::Queue(absl::FunctionRef<void(std::string&)> append, int fd) {
  const uint64_t start = out_.size();
  out_.append(sizeof(Header), '\0');
  append(out_);
  const Header header = {.bytes = out_.size() - start - sizeof(Header), .has_fd = fd >= 0};
  std::memcpy(out_.data() + start, &header, sizeof header);
  if (fd < 0) return;
  UniqueFd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy.valid()) queue_error_ = absl::ErrnoToStatus(errno, "can't pass on a descriptor");
  out_fds_.push_back({start, std::move(copy)});
}

absl::StatusOr<bool> FrameSocket::Flush() {
  if (!queue_error_.ok()) return queue_error_;
  while (sent_ < out_.size()) {
    // A descriptor travels with the first byte of its frame.
    const bool attach = !out_fds_.empty() && out_fds_.front().at == sent_;
    const size_t next = attach ? 1 : 0;
    const uint64_t end = next < out_fds_.size() ? out_fds_[next].at : out_.size();
    WEFT_ASSIGN_OR_RETURN(
        const size_t count,
        local::ToStatusOr(local::SendSome(fd(), std::string_view(out_).substr(sent_, end - sent_),
                                          attach ? out_fds_.front().fd.get() : -1)));
    if (count == 0) break;
    if (attach) out_fds_.pop_front();
    sent_ += count;
  }
  if (sent_ > out_.size() / 2) {
    DropFront(out_, sent_);
    for (Attachment& attachment : out_fds_) attachment.at -= sent_;
    sent_ = 0;
  }
  return sent_ < out_.size();
}

absl::Status FrameSocket::Read() {
  DropFront(in_, std::exchange(taken_, 0));

  absl::StatusOr<local::Arrival> arrival;
  const size_t before = in_.size();
  in_.resize_and_overwrite(before + kReadBytes, [&](char* data, size_t) {
    arrival =
        local::ToStatusOr(local::ReceiveSome(fd(), {data + before, kReadBytes}, /*wait=*/false));
    return before + (arrival.ok() ? arrival->bytes : 0);
  });
  WEFT_RETURN_IF_ERROR(arrival.status());
  if (arrival->descriptor.valid()) in_fds_.push_back(std::move(arrival->descriptor));
  return absl::OkStatus();
}

absl::StatusOr<std::optional<FrameSocket::Frame>> FrameSocket::NextFrame() {
  const std::string_view rest = std::string_view(in_).substr(taken_);
  Header header = {};
  if (rest.size() >= sizeof header) std::memcpy(&header, rest.data(), sizeof header);
  const uint64_t bytes = header.bytes;
  if (bytes > max_incoming_bytes_) {
    return absl::DataLossError(
        absl::StrCat("a message of ", bytes, " bytes is over the limit of ", max_incoming_bytes_));
  }
  if (rest.size() < sizeof header + bytes) {
    if (in_fds_.size() > 1) return absl::DataLossError("descriptors came without messages");
    return std::nullopt;
  }
  Frame frame = {.bytes = rest.substr(sizeof header, bytes)};
  if (header.has_fd) {
    if (in_fds_.empty()) return absl::DataLossError("a message came without its descriptor");
    frame.fd = std::move(in_fds_.front());
    in_fds_.pop_front();
  }
  taken_ += sizeof header + bytes;
  return frame;
}

void FrameSocket::Wait(short events) const {
  pollfd ready = {.fd = fd(), .events = events};
  TEMP_FAILURE_RETRY(poll(&ready, 1, -1));
}

}  // namespace weft
