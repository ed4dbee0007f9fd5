#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "client/transport/connection.h"
#include "client/transport/local_daemon.h"

namespace weft::inline library::detail {

// Returns whether the host of a HOST:PORT address can only be this machine.
bool IsLoopback(std::string_view address);

// A client's connection to its daemon, and that daemon too if it is private. Thread-safe.
class Session {
 public:
  Session(std::unique_ptr<client::LocalDaemon> daemon, std::string address,
          client::Credentials credentials);

  // Returns the session's id. The first call opens the session on the daemon.
  uint64_t Id();

  // Waits until the daemon answers again, and returns a new connection to it. Returns null if the
  // time runs out or the session is closed.
  std::shared_ptr<client::Connection> AwaitDaemon(absl::Duration patience);

  // Cancels all calls. If the daemon is private, this stops it and returns the result.
  absl::Status Close();
  bool closed() const { return closed_.HasBeenNotified(); }

  client::Connection& connection() { return connection_; }

 private:
  const std::unique_ptr<client::LocalDaemon> daemon_;
  const std::string address_;
  const client::Credentials credentials_;
  client::Connection connection_;

  absl::Mutex opening_;
  std::unique_ptr<client::Session> opened_ ABSL_GUARDED_BY(opening_);

  absl::Mutex closing_ ABSL_ACQUIRED_BEFORE(opening_);
  absl::Notification closed_;  // Notified with closing_ held.
  std::vector<std::weak_ptr<client::Connection>> others_ ABSL_GUARDED_BY(closing_);
};

}  // namespace weft::inline library::detail
