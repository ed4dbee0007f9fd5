#include "server/daemon/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <limits>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "core/graph/error.h"
#include "server/daemon/rpc/service.h"

namespace weft::api {
namespace {

using Kind = ListenAddress::Kind;

// A client silently queues calls past this limit. It is above the tenant's limit so that the client
// gets that error instead.
constexpr int kMaxStreamsPerConnection = 32768;
constexpr int kMaxReflectionThreads = 32;
constexpr int kHandshakeMilliseconds = 20'000;
// A TCP connection with no call is closed after this. Its client connects again when it has one.
constexpr int kIdleMilliseconds = 300'000;
// Keepalive pings end the session of a remote client that has vanished.
constexpr int kKeepaliveMilliseconds = 60'000;
constexpr std::chrono::milliseconds kRoomPoll(2);

// gRPC doesn't limit messages here: Connection limits their bytes, and Reactor decompresses them.
void SetLimits(grpc::ServerBuilder& builder, Kind kind) {
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxStreamsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  // Reflection takes a thread for each call.
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxReflectionThreads));
  if (kind == Kind::kHealth) {
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  } else {
    builder.SetMaxReceiveMessageSize(std::numeric_limits<int>::max());
  }
  if (kind != Kind::kUnix) {
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleMilliseconds);
  }
  // By default gRPC hangs up on a client that pings more than once in five quiet minutes.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
}

}  // namespace

// The gRPC server behind all addresses of one kind. Thread-safe.
class Server::Listener {
 public:
  Listener(Services& services, Kind kind)
      : weft_(kind == Kind::kHealth ? nullptr : services.MakeWeft()),
        health_(services.MakeHealth()) {
    grpc::ServerBuilder builder;
    SetLimits(builder, kind);
    if (weft_) builder.RegisterService(weft_.get());
    builder.RegisterService(health_.get());
    builder.RegisterCallbackGenericService(&unknown_methods_);
    // Connection handles TLS, so gRPC sees plain text.
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), passive_);
    server_ = builder.BuildAndStart();
  }

  const std::shared_ptr<Strangers>& strangers() const { return strangers_; }

  void Serve(std::unique_ptr<Connections::Endpoint> endpoint) {
    const absl::MutexLock lock(mutex_);
    if (server_) passive_->AcceptConnectedEndpoint(std::move(endpoint)).IgnoreError();
  }

  void Close() {
    absl::ReleasableMutexLock lock(mutex_);
    std::unique_ptr<grpc::Server> server = std::move(server_);
    lock.Release();
    // Sessions never end by themselves, so there is nothing to gain by waiting.
    if (server) server->Shutdown(std::chrono::system_clock::now());
    server = nullptr;
    passive_ = nullptr;
  }

 private:
  const std::unique_ptr<grpc::Service> weft_;
  const std::unique_ptr<grpc::Service> health_;
  grpc::CallbackGenericService unknown_methods_;
  const std::shared_ptr<Strangers> strangers_ = std::make_shared<Strangers>();
  std::unique_ptr<grpc::experimental::PassiveListener> passive_;  // Used only while server_ is set.

  absl::Mutex mutex_;
  std::unique_ptr<grpc::Server> server_ ABSL_GUARDED_BY(mutex_);
};

Server::Server(Authenticator& authenticator)
    : connections_(std::make_unique<Connections>(authenticator)),
      services_(std::make_unique<Services>(authenticator, *connections_)) {}

Server::~Server() {
  sockets_.clear();
  for (const auto& [kind, listener] : listeners_) listener->Close();
}

absl::Status Server::Listen(const ServerOptions& options) {
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  addresses_ = options.addresses;
  std::vector<std::filesystem::path> paths;
  for (const ListenAddress& address : addresses_) {
    if (address.kind == Kind::kUnix) paths.emplace_back(address.path);
  }
  WEFT_ASSIGN_OR_RETURN(const std::vector<UniqueFd> claim, ClaimSockets(paths));
  std::shared_ptr<TlsSource> tls;
  if (options.tls) {
    WEFT_ASSIGN_OR_RETURN(tls, TlsSource::Open(*options.tls, /*for_grpc=*/true));
  }
  for (ListenAddress& address : addresses_) {
    if (address.kind == Kind::kUnix) continue;
    WEFT_ASSIGN_OR_RETURN(std::vector<UniqueFd> sockets, ListenOnTcp(address));
    for (UniqueFd& socket : sockets) {
      sockets_.push_back(std::make_unique<ListeningSocket>(
          std::move(socket), Acceptor(address.kind, address.kind == Kind::kTcp ? tls : nullptr)));
    }
  }
  for (const std::filesystem::path& path : paths) {
    WEFT_ASSIGN_OR_RETURN(
        sockets_.emplace_back(),
        ListeningSocket::OnPath(path, options.socket_mode, Acceptor(Kind::kUnix, {})));
  }
  return absl::OkStatus();
}

void Server::SetServing(bool serving) { services_->health().SetServing(serving); }

ListeningSocket::Accepted Server::Acceptor(Kind kind, std::shared_ptr<TlsSource> tls) {
  std::shared_ptr<Listener>& listener = listeners_[kind];
  if (listener == nullptr) listener = std::make_shared<Listener>(*services_, kind);
  return [this, listener, tls = std::move(tls)](UniqueFd socket, std::optional<uid_t> uid) {
    // Every TCP client starts as a stranger, so new ones wait in the kernel's queue until there is
    // room. On a Unix socket, waiting would also hold up known users.
    while (!uid && !listener->strangers()->MakeRoom()) {
      std::this_thread::sleep_for(kRoomPoll);
    }
    connections_->Add({std::move(socket), uid, tls ? tls->Current() : nullptr,
                       listener->strangers(),
                       [listener](std::unique_ptr<Connections::Endpoint> endpoint) {
                         listener->Serve(std::move(endpoint));
                       }});
  };
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Authenticator& authenticator,
                                                      const ServerOptions& options) {
  std::unique_ptr<Server> server(new Server(authenticator));
  WEFT_RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace weft::api
