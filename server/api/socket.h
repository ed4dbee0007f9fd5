// Where weftd listens. Until there is authentication, the socket's mode is what keeps others out.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/base/unique_fd.h"

namespace weft::api {

// The path of a --listen address.
absl::StatusOr<std::filesystem::path> SocketPath(std::string_view address);

// $XDG_RUNTIME_DIR/weft.sock, else weft.sock in a private /tmp/weft-UID.
absl::StatusOr<std::filesystem::path> DefaultSocketPath();

// Makes the directory, or checks that it is this user's and that nobody else can enter it.
absl::Status MakePrivateDirectory(const std::filesystem::path& directory);

// Refuses any path that is something other than free, or a socket that nobody listens on. The
// result keeps other daemons from claiming them, so hold it until they are bound.
absl::StatusOr<std::vector<UniqueFd>> ClaimSockets(
    const std::vector<std::filesystem::path>& sockets);

// To 0600.
absl::Status SetSocketMode(const std::filesystem::path& socket);

}  // namespace weft::api
