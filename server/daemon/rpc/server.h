#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/daemon/config/config.h"

namespace weft::api {

class Authenticator;

struct ServerOptions {
  std::vector<ListenAddress> addresses;
  std::optional<TlsConfig> tls;
  mode_t socket_mode = 0600;
};

// Serves weft.proto, with health and reflection, until it is destroyed. That breaks the calls in
// progress.
class Server {
 public:
  // The process's umask must let nobody else open what it makes.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Authenticator& authenticator,
                                                       const ServerOptions& options);
  virtual ~Server() = default;

  // With the ports that were picked for those of 0.
  virtual const std::vector<ListenAddress>& addresses() const = 0;
  // What the health service says. Thread-safe.
  virtual void SetServing(bool serving) = 0;
};

}  // namespace weft::api
