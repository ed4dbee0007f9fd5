#include "base/socket_io.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace weft::local {
namespace {

struct alignas(cmsghdr) OneDescriptor {
  char bytes[CMSG_SPACE(sizeof(int))] = {};
};

std::unexpected<ChannelError> Closed() {
  return Failure(absl::StatusCode::kUnavailable, "the channel is closed");
}

std::unexpected<ChannelError> SocketError(int error) {
  if (error == EPIPE || error == ECONNRESET) return Closed();
  return SystemFailure(error, "the channel failed");
}

}  // namespace

Fallible<size_t> SendSome(int socket, std::string_view bytes, int fd) {
  iovec part = {const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
  OneDescriptor control;
  if (fd >= 0) {
    message.msg_control = &control;
    message.msg_controllen = sizeof control;
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  }
  const ssize_t count = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count >= 0) return count;
  if (errno == EAGAIN) return 0;
  return SocketError(errno);
}

Fallible<Arrival> ReceiveSome(int socket, std::span<char> room, bool wait) {
  iovec part = {room.data(), room.size()};
  OneDescriptor control;
  // With room for exactly one, the kernel closes any more that a peer sends.
  msghdr message = {.msg_iov = &part,
                    .msg_iovlen = 1,
                    .msg_control = &control,
                    .msg_controllen = CMSG_LEN(sizeof(int))};
  const ssize_t count =
      TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC | (wait ? 0 : MSG_DONTWAIT)));
  if (count < 0 && errno == EAGAIN) return Arrival{};
  if (count <= 0) return count == 0 ? Closed() : SocketError(errno);
  Arrival arrival = {.bytes = static_cast<size_t>(count)};
  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int received = -1;
    std::memcpy(&received, CMSG_DATA(rights), sizeof received);
    arrival.descriptor = UniqueFd(received);
  }
  if (message.msg_flags & MSG_CTRUNC) {
    return Failure(absl::StatusCode::kResourceExhausted,
                   "a descriptor was lost: too many open files");
  }
  return arrival;
}

Fallible<size_t> SendByte(int socket, int fd) {
  constexpr char kByte = 0;
  return SendSome(socket, {&kByte, 1}, fd);
}

Fallible<Arrival> ReceiveBytes(int socket, bool wait) {
  char dropped[64];
  return ReceiveSome(socket, dropped, wait);
}

}  // namespace weft::local
