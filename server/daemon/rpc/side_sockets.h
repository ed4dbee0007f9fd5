#pragma once

#include <sys/types.h>

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "server/daemon/engine/event_loop.h"
#include "server/daemon/machine/meter.h"

namespace weft::api {
class Authenticator;
class ListeningSocket;
}  // namespace weft::api

namespace weft::local {

// Listens on a side socket next to each of the daemon's Unix sockets, where clients fetch
// descriptors and open ring channels. Destroying it breaks the calls that are on rings.
class SideSockets {
 public:
  static absl::StatusOr<std::unique_ptr<SideSockets>> Start(
      api::Authenticator& authenticator, const std::vector<std::string>& grpc_sockets, mode_t mode);
  ~SideSockets();

 private:
  // A connection whose greeting has not fully arrived.
  struct Handshake {
    UniqueFd socket;
    uid_t uid = 0;
    bool is_stranger = false;
    Charge descriptors;  // Empty for a stranger.
    std::string greeting;
    EventLoop::Handle reading;
    EventLoop::Handle timeout;
  };
  using Handshakes = std::list<Handshake>;

  explicit SideSockets(api::Authenticator& authenticator);

  void Accept(UniqueFd socket, uid_t uid);
  void ReadGreeting(Handshakes::iterator handshake);
  void Answer(Handshake& handshake);
  void Close(Handshakes::iterator handshake);

  api::Authenticator& authenticator_;
  // Only loop_ uses these three.
  Handshakes handshakes_;
  absl::flat_hash_map<uid_t, int> handshakes_by_user_;
  int strangers_ = 0;
  EventLoop loop_;
  std::vector<std::unique_ptr<api::ListeningSocket>> sockets_;
};

}  // namespace weft::local
