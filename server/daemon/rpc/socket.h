// The sockets that weftd listens on.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "server/daemon/config/address.h"

namespace weft::api {

// $XDG_RUNTIME_DIR/weft.sock, else weft.sock in a private /tmp/weft-UID.
absl::StatusOr<std::filesystem::path> DefaultSocketPath();

// Makes the directory, or checks that it is this user's and that nobody else can enter it.
absl::Status MakePrivateDirectory(const std::filesystem::path& directory);

// Refuses any path that is something other than free, or a socket that nobody listens on. The
// result keeps other daemons from claiming them, so hold it until they are bound.
absl::StatusOr<std::vector<UniqueFd>> ClaimSockets(
    const std::vector<std::filesystem::path>& sockets);

// A listening socket for each address that the host has. A port of 0 becomes the one that is
// picked.
absl::StatusOr<std::vector<UniqueFd>> ListenOnTcp(ListenAddress& address);

// Accepts connections, on a thread of its own.
class ListeningSocket {
 public:
  // The connection doesn't block. On a Unix socket, the uid is the kernel's word for who made it.
  using Accepted = absl::AnyInvocable<void(UniqueFd connection, std::optional<uid_t> uid)>;

  // It replaces whatever is at the path, so claim that first. It removes the socket when it goes.
  static absl::StatusOr<std::unique_ptr<ListeningSocket>> OnPath(const std::filesystem::path& path,
                                                                 mode_t mode, Accepted accepted);
  // Without a path, the socket is one of ListenOnTcp's.
  ListeningSocket(UniqueFd socket, Accepted accepted, std::filesystem::path path = {});
  ~ListeningSocket();

 private:
  const std::filesystem::path path_;
  const UniqueFd socket_;
  const UniqueFd stop_;
  std::jthread thread_;
};

}  // namespace weft::api
