#include "base/side_socket.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/socket_io.h"

namespace weft::local {

std::string SideSocketPath(std::string_view grpc_socket_path) {
  return absl::StrCat(grpc_socket_path, ".side");
}

absl::StatusOr<sockaddr_un> SocketAddress(std::string_view path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return absl::InvalidArgumentError(absl::StrCat(path, " is too long for a socket's path"));
  }
  path.copy(address.sun_path, path.size());
  return address;
}

std::string MakeGreeting(GreetingHeader::Purpose purpose, std::string_view payload) {
  const GreetingHeader header = {purpose, static_cast<uint32_t>(payload.size())};
  return absl::StrCat(std::string_view(reinterpret_cast<const char*>(&header), sizeof header),
                      payload);
}

absl::StatusOr<Greeted> Greet(std::string_view path, std::string_view greeting, int seconds) {
  const absl::StatusOr<sockaddr_un> address = SocketAddress(path);
  if (!address.ok()) return address.status();
  UniqueFd side(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience = {.tv_sec = seconds};
  if (!side.valid() ||
      setsockopt(side.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) != 0 ||
      setsockopt(side.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) != 0 ||
      TEMP_FAILURE_RETRY(connect(side.get(), reinterpret_cast<const sockaddr*>(&*address),
                                 sizeof *address)) != 0 ||
      TEMP_FAILURE_RETRY(send(side.get(), greeting.data(), greeting.size(), MSG_NOSIGNAL)) < 0) {
    return absl::UnavailableError(absl::StrCat("can't reach ", path, ": ", std::strerror(errno)));
  }
  absl::StatusOr<Arrival> answer = ReceiveBytes(side.get(), /*wait=*/true);
  if (absl::IsResourceExhausted(answer.status())) return answer.status();
  if (!answer.ok() || !answer->descriptor.valid()) {
    return absl::UnavailableError(absl::StrCat("the daemon at ", path, " gave no descriptor"));
  }
  return Greeted{std::move(side), std::move(answer->descriptor)};
}

}  // namespace weft::local
