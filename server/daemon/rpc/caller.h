#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace weft::api {

class Authenticator;
class Tenant;

// What a transport knows of a client. A token decides who it is; else a certificate; else the uid.
struct Credentials {
  std::optional<uid_t> uid;  // From a Unix socket.
  std::string token;
  std::string certificate;  // The common name of one that TLS has verified.
};

// A client that the authenticator has admitted.
struct Caller {
  Authenticator* authenticator = nullptr;
  Tenant* tenant = nullptr;
  bool admin = false;
  bool local = false;    // Whether it is on a Unix socket.
  std::string token_id;  // If it came with a token.
  Credentials credentials;
  uint64_t epoch = 0;  // The authenticator's, when it was last checked.
};

}  // namespace weft::api
