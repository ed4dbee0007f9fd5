#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/daemon/config/config.h"
#include "server/daemon/rpc/socket.h"

namespace weft {
class TlsSource;
}

namespace weft::api {

class Authenticator;
class Connections;
class Services;

struct ServerOptions {
  std::vector<ListenAddress> addresses;
  std::optional<TlsConfig> tls;
  mode_t socket_mode = 0600;
};

// Serves weft.proto, health and reflection over gRPC. Destroying it breaks the calls in progress.
class Server {
 public:
  // The process's umask must keep other users from opening new sockets.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Authenticator& authenticator,
                                                       const ServerOptions& options);
  ~Server();

  // The addresses that it listens on. A port of 0 is replaced by the one that the kernel picked.
  const std::vector<ListenAddress>& addresses() const { return addresses_; }
  // Sets what the health service reports. Thread-safe.
  void SetServing(bool serving);

 private:
  class Listener;

  explicit Server(Authenticator& authenticator);
  absl::Status Listen(const ServerOptions& options);
  ListeningSocket::Accepted Acceptor(ListenAddress::Kind kind, std::shared_ptr<TlsSource> tls);

  const std::unique_ptr<Connections> connections_;
  const std::unique_ptr<Services> services_;
  std::vector<ListenAddress> addresses_;
  std::map<ListenAddress::Kind, std::shared_ptr<Listener>> listeners_;
  std::vector<std::unique_ptr<ListeningSocket>> sockets_;
};

}  // namespace weft::api
