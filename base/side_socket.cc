#include "base/side_socket.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "base/socket_io.h"

namespace weft::local {

std::string SideSocketPath(std::string_view grpc_socket_path) {
  return std::string(grpc_socket_path) + ".side";
}

Fallible<sockaddr_un> SocketAddress(std::string_view path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return Failure(absl::StatusCode::kInvalidArgument,
                   std::string(path) + " is too long for a socket's path");
  }
  path.copy(address.sun_path, path.size());
  return address;
}

std::string MakeGreeting(GreetingHeader::Purpose purpose, std::string_view payload) {
  const GreetingHeader header = {purpose, static_cast<uint32_t>(payload.size())};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header).append(payload);
}

Fallible<Greeted> Greet(std::string_view path, std::string_view greeting, int seconds) {
  const Fallible<sockaddr_un> address = SocketAddress(path);
  if (!address) return std::unexpected(address.error());
  UniqueFd side(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience = {.tv_sec = seconds};
  if (!side.valid() ||
      setsockopt(side.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
      setsockopt(side.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) != 0 ||
      TEMP_FAILURE_RETRY(connect(side.get(), reinterpret_cast<const sockaddr*>(&*address),
                                 sizeof *address)) != 0 ||
      TEMP_FAILURE_RETRY(send(side.get(), greeting.data(), greeting.size(), MSG_NOSIGNAL)) < 0) {
    return Failure(absl::StatusCode::kUnavailable,
                   "can't reach " + std::string(path) + ": " + std::strerror(errno));
  }
  Fallible<Arrival> answer = ReceiveBytes(side.get(), /*wait=*/true);
  if (!answer && answer.error().code == absl::StatusCode::kResourceExhausted) {
    return std::unexpected(answer.error());
  }
  if (!answer || !answer->descriptor.valid()) {
    return Failure(absl::StatusCode::kUnavailable,
                   "the daemon at " + std::string(path) + " gave no descriptor");
  }
  return Greeted{std::move(side), std::move(answer->descriptor)};
}

}  // namespace weft::local
