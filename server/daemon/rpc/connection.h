// The daemon reads gRPC clients' sockets itself and hands gRPC the bytes, because gRPC buffers a
// whole message before it checks its size, and can't say which tenant the buffer belongs to.
#pragma once

#include <grpc/event_engine/event_engine.h>
#include <sys/types.h>

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/unique_fd.h"
#include "server/daemon/access/tls.h"
#include "server/daemon/machine/usage.h"
#include "server/daemon/rpc/caller.h"
#include "server/daemon/rpc/strangers.h"
#include "server/daemon/rpc/wire.h"

namespace weft::api {

class Connection;
class Reactor;

// The set of open connections. Thread-safe.
class Connections {
 public:
  using Endpoint = grpc_event_engine::experimental::EventEngine::Endpoint;
  struct Table;

  // A socket that has just been accepted.
  struct Arrival {
    UniqueFd socket;           // Non-blocking.
    std::optional<uid_t> uid;  // Set for a Unix socket.
    TlsSource::Context tls;    // Null without TLS.
    std::shared_ptr<Strangers> strangers;
    // Hands the connection to gRPC after the handshake. It runs on another thread, possibly after
    // the Connections has been destroyed.
    std::function<void(std::unique_ptr<Endpoint>)> serve;
  };

  explicit Connections(Authenticator& authenticator);
  ~Connections();  // Closes all connections.

  // Starts the handshake, or closes the socket if there is no room for another connection.
  void Add(Arrival arrival);
  // Finds a connection by what gRPC reports as a call's peer. Returns null if it is gone.
  std::shared_ptr<Connection> Find(std::string_view peer) const;

 private:
  Authenticator& authenticator_;
  const std::shared_ptr<Table> table_;
};

// One client's connection. It is charged, with the bytes that gRPC holds of it, to its owner: the
// tenant of its latest call, or before any call the tenant of its Unix user. A connection with no
// owner is a stranger's, and has tight limits. Thread-safe.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Callback = absl::AnyInvocable<void(absl::Status)>;
  using SliceBuffer = grpc_event_engine::experimental::SliceBuffer;

  Connection(Authenticator& authenticator, std::shared_ptr<Connections::Table> table,
             Connections::Arrival arrival);
  ~Connection();

  void Start();
  void Close();

  uint64_t id() const { return id_; }
  // The uid and the certificate. A token comes with each call instead.
  const Credentials& credentials() const { return credentials_; }
  bool is_stranger() const;
  // Makes `usage` the owner, or fails if it has no room for a connection. The call counts as open
  // until the result is destroyed. `epoch` is the authenticator's when it admitted the caller.
  absl::StatusOr<std::shared_ptr<void>> AddCall(std::shared_ptr<const Usage> usage, uint64_t epoch,
                                                std::weak_ptr<Reactor> call);

  // As in gRPC's Endpoint, these return true if they succeed at once, and else call `done` later.
  bool Read(Callback done, SliceBuffer* buffer);
  bool Write(Callback done, SliceBuffer* data);

 private:
  using Clock = std::chrono::steady_clock;
  using Result = std::optional<absl::Status>;  // Empty if the operation will be tried again.
  struct Io;                                   // Keeps Asio out of this header.

  // A read or a write.
  struct Operation {
    Result (Connection::*step)();
    Callback done;
    SliceBuffer* buffer = nullptr;  // Null unless the operation is under way.
  };

  void Handshake();
  auto Resume(Operation& operation);
  bool Begin(Operation& operation, Callback& done, SliceBuffer* buffer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result Step(Operation& operation) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result Settle(Operation& operation, Wire::Outcome outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result StepWrite() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result StepRead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t RoomToRead() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result ReadAt(Clock::time_point when) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Result Stall() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool FindOwner(bool is_new) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status BelongTo(std::shared_ptr<const Usage> usage) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CloseLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Authenticator& authenticator_;  // May dangle once the connection is closed.
  const std::shared_ptr<Connections::Table> table_;
  const std::shared_ptr<Strangers> strangers_;
  const std::function<void(std::unique_ptr<Connections::Endpoint>)> serve_;
  // The id and the credentials are set before gRPC learns of the connection.
  uint64_t id_ = 0;
  Credentials credentials_;

  mutable absl::Mutex mutex_;
  Wire wire_ ABSL_GUARDED_BY(mutex_);
  const std::unique_ptr<Io> io_ ABSL_PT_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  Operation read_ ABSL_GUARDED_BY(mutex_){&Connection::StepRead};
  Operation write_ ABSL_GUARDED_BY(mutex_){&Connection::StepWrite};
  FrameScanner frames_ ABSL_GUARDED_BY(mutex_);
  std::optional<Clock::time_point> stalled_since_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_refusal_ ABSL_GUARDED_BY(mutex_);

  std::shared_ptr<const Usage> owner_ ABSL_GUARDED_BY(mutex_);  // Null for a stranger.
  uint64_t epoch_ ABSL_GUARDED_BY(mutex_) = 0;  // The authenticator's, when the owner was found.
  std::list<std::weak_ptr<Reactor>> calls_ ABSL_GUARDED_BY(mutex_);
  Charge descriptor_ ABSL_GUARDED_BY(mutex_);
  Charge memory_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Meter> held_ ABSL_GUARDED_BY(mutex_);  // The bytes that gRPC still holds.
  std::shared_ptr<void> among_strangers_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_read_ ABSL_GUARDED_BY(mutex_);  // Throttles a stranger.
};

}  // namespace weft::api
