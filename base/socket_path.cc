#include "base/socket_path.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

namespace weft {

bool IsOwnDirectory(const std::filesystem::path& path, mode_t forbidden) {
  struct stat status = {};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & forbidden) == 0;
}

SocketDirectories SocketDirectories::OfThisMachine() {
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  return {.system = "/run/weft",
          .runtime = runtime == nullptr ? "" : runtime,
          .temporary = "/tmp/weft-" + std::to_string(geteuid())};
}

std::optional<std::string> FindSocket(const SocketDirectories& directories) {
  for (const std::filesystem::path& directory :
       {directories.system, directories.runtime,
        IsOwnDirectory(directories.temporary, S_IWGRP | S_IWOTH) ? directories.temporary : ""}) {
    const std::filesystem::path socket = directory / kSocketName;
    std::error_code ignored;
    if (!directory.empty() && std::filesystem::exists(socket, ignored)) {
      return "unix:" + socket.string();
    }
  }
  return std::nullopt;
}

}  // namespace weft
