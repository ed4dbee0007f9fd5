#include "server/daemon/rpc/socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/socket_path.h"
#include "core/graph/error.h"

namespace weft::api {
namespace {

namespace fs = std::filesystem;

absl::Status CannotListen(const fs::path& socket, std::string_view why) {
  return absl::InvalidArgumentError(
      absl::StrCat("can't listen on unix:", socket.string(), ": ", why));
}

absl::Status CheckUnused(const fs::path& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.native().size() >= sizeof address.sun_path) {
    return CannotListen(
        path, absl::StrCat("a socket's path has at most ", sizeof address.sun_path - 1, " bytes"));
  }
  path.native().copy(address.sun_path, sizeof address.sun_path);
  struct stat facts{};
  if (lstat(path.c_str(), &facts) != 0) return absl::OkStatus();
  if (!S_ISSOCK(facts.st_mode)) return CannotListen(path, "it exists, and is not a socket");
  const UniqueFd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (connect(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 ||
      errno == EAGAIN) {
    return CannotListen(path, "another daemon is serving there; stop it, or choose another path");
  }
  return errno == ECONNREFUSED ? absl::OkStatus() : CannotListen(path, std::strerror(errno));
}

// A port of 0 becomes the one that is picked. If the result is not valid, errno says why.
UniqueFd Bind(const addrinfo& at, uint16_t& port) {
  UniqueFd listener(socket(at.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!listener.valid()) return listener;
  constexpr int kOn = 1;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn);
  // Its connections inherit this.
  setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof kOn);
  if (at.ai_family == AF_INET6)
    setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &kOn, sizeof kOn);
  in_port_t& its_port = at.ai_family == AF_INET6
                            ? reinterpret_cast<sockaddr_in6*>(at.ai_addr)->sin6_port
                            : reinterpret_cast<sockaddr_in*>(at.ai_addr)->sin_port;
  its_port = htons(port);
  socklen_t size = at.ai_addrlen;
  if (bind(listener.get(), at.ai_addr, size) != 0 || listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), at.ai_addr, &size) != 0) {
    return {};
  }
  port = ntohs(its_port);
  return listener;
}

}  // namespace

absl::StatusOr<fs::path> DefaultSocketPath() {
  const SocketDirectories directories = SocketDirectories::OfThisMachine();
  if (!directories.runtime.empty()) return directories.runtime / kSocketName;
  WEFT_RETURN_IF_ERROR(MakePrivateDirectory(directories.temporary));
  return directories.temporary / kSocketName;
}

absl::Status MakePrivateDirectory(const fs::path& directory) {
  if (mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST) {
    return absl::ErrnoToStatus(errno, absl::StrCat("can't make ", directory.string()));
  }
  if (IsOwnDirectory(directory, S_IRWXG | S_IRWXO)) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat(directory.string(),
                   " is not a directory of yours with mode 0700; remove it, or use --listen"));
}

absl::StatusOr<std::vector<UniqueFd>> ClaimSockets(const std::vector<fs::path>& sockets) {
  std::set<fs::path> directories;  // In one order, so that two daemons can't deadlock.
  std::set<fs::path> seen;
  for (const fs::path& socket : sockets) {
    std::error_code error;
    const fs::path directory = fs::canonical(fs::absolute(socket, error).parent_path(), error);
    if (error) return CannotListen(socket, error.message());
    if (access(directory.c_str(), W_OK) != 0) return CannotListen(socket, std::strerror(errno));
    if (!seen.insert(directory / socket.filename()).second) {
      return CannotListen(socket, "it is given twice");
    }
    directories.insert(directory);
  }
  std::vector<UniqueFd> locks;
  for (const fs::path& directory : directories) {
    locks.emplace_back(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (flock(locks.back().get(), LOCK_EX) != 0) {
      return absl::ErrnoToStatus(errno, absl::StrCat("can't lock ", directory.string()));
    }
  }
  for (const fs::path& socket : sockets) WEFT_RETURN_IF_ERROR(CheckUnused(socket));
  return locks;
}

absl::StatusOr<std::vector<UniqueFd>> ListenOnTcp(ListenAddress& address) {
  const auto refuse = [&](std::string_view why) {
    return absl::InvalidArgumentError(
        absl::StrCat("can't listen on ", address.ToText(), ": ", why));
  };
  // Either spelling of "every address" means those of both IPv6 and IPv4, where there is IPv6.
  const bool everywhere = address.tcp.host == "0.0.0.0" || address.tcp.host == "::";
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(everywhere ? nullptr : address.tcp.host.c_str(), "0", &hints, &first)) {
    return refuse(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, freeaddrinfo);
  std::vector<UniqueFd> sockets;
  std::set<std::string> seen;  // A file of hosts may give an address twice.
  int error = 0;
  for (const addrinfo* at = first; at != nullptr && error != EADDRINUSE; at = at->ai_next) {
    if (!seen.emplace(reinterpret_cast<const char*>(at->ai_addr), at->ai_addrlen).second) continue;
    UniqueFd listener = Bind(*at, address.tcp.port);
    if (listener.valid()) {
      sockets.push_back(std::move(listener));
    } else {
      error = errno;
    }
  }
  if (error == EADDRINUSE) return refuse("the port is taken");
  if (!sockets.empty()) return sockets;
  return refuse(error == EADDRNOTAVAIL ? "the address is not this machine's"
                                       : std::strerror(error));
}

absl::StatusOr<std::unique_ptr<ListeningSocket>> ListeningSocket::OnPath(const fs::path& path,
                                                                         mode_t mode,
                                                                         Accepted accepted) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.native().size() >= sizeof address.sun_path) return CheckUnused(path);
  path.native().copy(address.sun_path, sizeof address.sun_path);
  UniqueFd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  unlink(path.c_str());
  if (bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      chmod(path.c_str(), mode) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    return CannotListen(path, std::strerror(errno));
  }
  return std::make_unique<ListeningSocket>(std::move(listener), std::move(accepted), path);
}

ListeningSocket::ListeningSocket(UniqueFd socket, Accepted accepted, fs::path path)
    : path_(std::move(path)), socket_(std::move(socket)), stop_(eventfd(0, EFD_CLOEXEC)) {
  thread_ = std::jthread([this, accepted = std::move(accepted)]() mutable {
    for (pollfd fds[] = {{socket_.get(), POLLIN}, {stop_.get(), POLLIN}}; fds[1].revents == 0;) {
      if (poll(fds, std::size(fds), -1) <= 0 || fds[0].revents == 0) continue;
      UniqueFd connection(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      ucred peer{};
      socklen_t size = sizeof peer;
      if (!connection.valid()) {
        // With no descriptors left, it would fail again at once.
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      } else if (path_.empty()) {
        accepted(std::move(connection), std::nullopt);
      } else if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) {
        accepted(std::move(connection), peer.uid);
      }
    }
  });
}

ListeningSocket::~ListeningSocket() {
  // While it still listens, no other daemon can have taken the path.
  if (!path_.empty()) unlink(path_.c_str());
  eventfd_write(stop_.get(), 1);
}

}  // namespace weft::api
