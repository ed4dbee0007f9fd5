#pragma once

#include <string>

namespace weft::client {

// How a client and a daemon prove who they are. On a Unix socket the daemon knows the caller's
// user, so none of this is needed there.
struct Credentials {
  std::string token;
  // PEM files. Without `ca_file`, the system's root certificates verify the daemon.
  std::string ca_file;
  std::string cert_file;
  std::string key_file;
  bool plaintext = false;  // No TLS for HOST:PORT.
};

}  // namespace weft::client
