#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace weft::api {

class Authenticator;
class Tenant;

// What a transport knows about a client. The token identifies it if there is one, else the
// certificate, else the uid.
struct Credentials {
  std::optional<uid_t> uid;  // From a Unix socket.
  std::string token;
  std::string certificate;  // The common name of a certificate that TLS has verified.
};

// A client that the authenticator has admitted.
struct Caller {
  Authenticator* authenticator = nullptr;
  Tenant* tenant = nullptr;
  bool admin = false;
  std::string token_id;  // Empty unless the caller presented a token.
  Credentials credentials;
  uint64_t epoch = 0;  // The authenticator's epoch at the last check.
};

}  // namespace weft::api
