// Says where a daemon puts its Unix socket by default, and so where clients look for it. The Python
// client has its own copy of these rules, which tests/python/socket_discovery_test.py compares.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>

namespace weft {

inline constexpr char kSocketName[] = "weft.sock";

// Clients try these directories in order.
struct SocketDirectories {
  static SocketDirectories OfThisMachine();

  std::filesystem::path system;
  std::filesystem::path runtime;  // Empty if XDG_RUNTIME_DIR is not set.
  std::filesystem::path temporary;
};

// Returns whether `path` is a directory, not a link to one, that this user owns and that has none
// of the `forbidden` permission bits.
bool IsOwnDirectory(const std::filesystem::path& path, mode_t forbidden);

// Returns the address of the first socket that exists. Anyone can make the temporary directory, so
// that directory counts only if this user owns it and nobody else can write to it.
std::optional<std::string> FindSocket(const SocketDirectories& directories);

}  // namespace weft
