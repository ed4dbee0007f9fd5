// The connections of gRPC clients. The daemon reads their sockets itself and hands gRPC the bytes,
// because gRPC gathers a whole message before it looks at its size, and can't say whose it is.
#pragma once

#include <grpc/event_engine/event_engine.h>
#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "server/daemon/access/tls.h"
#include "server/daemon/rpc/caller.h"
#include "server/daemon/rpc/strangers.h"

namespace weft {
struct Usage;
}

namespace weft::api {

// A call, as its connection sees it.
class Receiver {
 public:
  virtual ~Receiver() = default;

  // Ends the call if it is waiting for a request, and returns whether it was. A stream of requests
  // is spared unless `streams_too`.
  virtual bool RefuseRequest(const absl::Status& why, bool streams_too) = 0;
};

// A connection, and the bytes that gRPC holds of it, are charged to the tenant of its latest call,
// or before any to that of its Unix user. Otherwise it is a stranger's, and gets little.
// Thread-safe.
class Connection {
 public:
  virtual ~Connection() = default;

  // All but a token.
  virtual const Credentials& credentials() const = 0;
  virtual bool is_stranger() const = 0;
  // Makes it the tenant's, unless that has no room for it. The call counts as open until the result
  // goes. `epoch` is the authenticator's when the caller was admitted.
  virtual absl::StatusOr<std::shared_ptr<void>> AddCall(std::shared_ptr<const Usage> usage,
                                                        uint64_t epoch,
                                                        std::weak_ptr<Receiver> call) = 0;
  virtual void Close() = 0;
};

// All that are open. Thread-safe.
class Connections {
 public:
  using Endpoint = grpc_event_engine::experimental::EventEngine::Endpoint;

  struct Arrival {
    UniqueFd socket;           // It doesn't block.
    std::optional<uid_t> uid;  // For a Unix socket.
    TlsSource::Context tls;    // Null for a plain one.
    std::shared_ptr<Strangers> strangers;
    // Called on some other thread once it is ready for gRPC, which may be after this has gone.
    std::function<void(std::unique_ptr<Endpoint>)> serve;
  };

  explicit Connections(Authenticator& authenticator);
  // Closes them all.
  ~Connections();

  // Closes the socket if there is no room for it.
  void Add(Arrival arrival);
  // By what gRPC gives as a call's peer. Null if it has closed.
  std::shared_ptr<Connection> Find(std::string_view peer) const;

  struct Table;

 private:
  Authenticator& authenticator_;
  const std::shared_ptr<Table> table_;
};

}  // namespace weft::api
