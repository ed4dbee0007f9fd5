#include "server/daemon/rpc/side_sockets.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <limits>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/log.h"
#include "base/side_socket.h"
#include "base/socket_io.h"
#include "server/daemon/rpc/claims.h"
#include "server/daemon/rpc/ring_calls.h"
#include "server/daemon/rpc/socket.h"

namespace weft::local {
namespace {

constexpr absl::Duration kGreetingTimeout = absl::Seconds(5);
constexpr int kMaxHandshakesPerUser = 256;
constexpr int kMaxStrangers = 32;
// One descriptor is the connection, and the other is the copy that a loop watches.
constexpr uint64_t kDescriptorsPerSocket = 2;
// Beyond these, a tenant's clients use gRPC.
constexpr size_t kMaxChannelsPerTenant = 256;
constexpr uint64_t kMaxRequestBytes = std::numeric_limits<int>::max();

// A tenant's open ring channels. It is a Tenant::Attachment.
class Channels {
 public:
  void Add(api::Caller caller, UniqueFd socket) {
    if (channels_.size() >= kMaxChannelsPerTenant) return;
    const Usage& usage = caller.tenant->quota_checks().usage();
    Channel added{.descriptors = Charge(usage.descriptors), .rings = Charge(usage.work)};
    if (!added.descriptors.TryAdd(kDescriptorsPerSocket) || !added.rings.TryAdd(sizeof(Rings)))
      return;
    Fallible<std::unique_ptr<RingChannel>> channel =
        RingChannel::Make(std::move(socket), kMaxRequestBytes);
    if (!channel) return;
    const auto at = channels_.insert(channels_.end(), std::move(added));
    at->calls = std::make_unique<RingCalls>(std::move(caller), *std::move(channel),
                                            [this, at] { channels_.erase(at); });
  }

  void CloseAll() { channels_.clear(); }

 private:
  struct Channel {
    Charge descriptors;
    Charge rings;
    std::unique_ptr<RingCalls> calls;
  };

  std::list<Channel> channels_;
};

GreetingHeader HeaderOf(std::string_view greeting) {
  GreetingHeader header;
  if (greeting.size() >= sizeof header) std::memcpy(&header, greeting.data(), sizeof header);
  return header;
}

class SideSockets {
 public:
  explicit SideSockets(api::Authenticator& authenticator) : authenticator_(authenticator) {}

  ~SideSockets() {
    sockets_.clear();
    loop_.Call([this] { handshakes_.clear(); });
    loop_.Stop();
    for (api::Tenant* tenant : authenticator_.tenants()) {
      tenant->loop().Call([tenant] { tenant->Attachment<Channels>().CloseAll(); });
    }
  }

  absl::Status Listen(const std::filesystem::path& path, mode_t mode) {
    const auto accepted = [this](UniqueFd socket, std::optional<uid_t> uid) {
      if (uid) loop_.Call([&] { Accept(std::move(socket), *uid); });
    };
    WEFT_ASSIGN_OR_RETURN(sockets_.emplace_back(),
                          api::ListeningSocket::OnPath(path, mode, accepted));
    return absl::OkStatus();
  }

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

  void Accept(UniqueFd socket, uid_t uid) {
    const auto handshake = handshakes_.emplace(handshakes_.end(), std::move(socket), uid);
    bool fits = ++handshakes_by_user_[uid] <= kMaxHandshakesPerUser;
    if (const std::shared_ptr<const Usage> usage = authenticator_.UsageOfUser(uid)) {
      handshake->descriptors = Charge(usage->connections);
      fits &= handshake->descriptors.TryAdd(kDescriptorsPerSocket);
    } else {
      handshake->is_stranger = true;
      fits &= ++strangers_ <= kMaxStrangers;
    }
    if (!fits) return Close(handshake);
    handshake->timeout = loop_.After(kGreetingTimeout, [this, handshake] { Close(handshake); });
    ReadGreeting(handshake);
  }

  void ReadGreeting(Handshakes::iterator handshake) {
    std::string& greeting = handshake->greeting;
    while (HeaderOf(greeting).bytes <= GreetingHeader::kMaxBytes) {
      const size_t missing = sizeof(GreetingHeader) + HeaderOf(greeting).bytes - greeting.size();
      if (missing == 0) {
        Answer(*handshake);
        break;
      }
      char bytes[GreetingHeader::kMaxBytes];
      const ssize_t count = recv(handshake->socket.get(), bytes, missing, MSG_DONTWAIT);
      if (count < 0 && errno == EAGAIN) {
        handshake->reading = loop_.WhenReady(handshake->socket.get(), /*for_writing=*/false,
                                             [this, handshake] { ReadGreeting(handshake); });
        return;
      }
      if (count <= 0) break;
      greeting.append(bytes, count);
    }
    Close(handshake);
  }

  // A refused client gets no reply here, and learns the reason when it falls back to gRPC.
  void Answer(Handshake& handshake) {
    std::string payload = handshake.greeting.substr(sizeof(GreetingHeader));
    switch (HeaderOf(handshake.greeting).purpose) {
      case GreetingHeader::Purpose::kClaim:
        if (const UniqueFd claimed = api::Claims::OfThisProcess().Redeem(payload);
            claimed.valid()) {
          std::ignore = SendByte(handshake.socket.get(), claimed.get());
        }
        return;
      case GreetingHeader::Purpose::kRings:
        absl::StatusOr<api::Caller> caller =
            authenticator_.Admit({.uid = handshake.uid, .token = std::move(payload)});
        UniqueFd socket(fcntl(handshake.socket.get(), F_DUPFD_CLOEXEC, 0));
        if (!caller.ok() || !socket.valid()) return;
        api::Tenant& tenant = *caller->tenant;
        tenant.loop().Post(
            [&tenant, caller = *std::move(caller), socket = std::move(socket)]() mutable {
              tenant.Attachment<Channels>().Add(std::move(caller), std::move(socket));
            });
        return;
    }
  }

  void Close(Handshakes::iterator handshake) {
    if (--handshakes_by_user_[handshake->uid] == 0) handshakes_by_user_.erase(handshake->uid);
    if (handshake->is_stranger) --strangers_;
    handshakes_.erase(handshake);
  }

  api::Authenticator& authenticator_;
  // Only loop_ uses these three.
  Handshakes handshakes_;
  absl::flat_hash_map<uid_t, int> handshakes_by_user_;
  int strangers_ = 0;
  EventLoop loop_;
  std::vector<std::unique_ptr<api::ListeningSocket>> sockets_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<void>> StartSideSockets(api::Authenticator& authenticator,
                                                       const std::vector<std::string>& grpc_sockets,
                                                       mode_t mode) {
  std::vector<std::filesystem::path> paths;
  for (const std::string& socket : grpc_sockets) {
    const std::string path = SideSocketPath(socket);
    if (const absl::Status fits = StatusOf(SocketAddress(path)); !fits.ok()) {
      Log(LogLevel::kWarning, "no_side_socket", {{"why", fits.message()}});
    } else {
      paths.emplace_back(path);
    }
  }
  WEFT_ASSIGN_OR_RETURN(const std::vector<UniqueFd> claimed, api::ClaimSockets(paths));
  auto sockets = std::make_shared<SideSockets>(authenticator);
  for (const std::filesystem::path& path : paths) WEFT_RETURN_IF_ERROR(sockets->Listen(path, mode));
  if (std::error_code ignored; !paths.empty()) {
    api::Claims::OfThisProcess().SetSocket(std::filesystem::absolute(paths.front(), ignored));
  }
  return sockets;
}

}  // namespace weft::local
