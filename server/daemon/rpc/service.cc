#include "server/daemon/rpc/service.h"

#include <grpcpp/impl/rpc_service_method.h>
#include <grpcpp/impl/server_callback_handlers.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "server/daemon/rpc/reactor.h"
#include "server/daemon/rpc/rpcs.h"

namespace weft::api {
namespace {

using Context = grpc::CallbackServerContext;
using Maker = std::shared_ptr<Reactor> (*)(Reactor::Setup);

template <typename Request, typename Response>
std::shared_ptr<Reactor> MakeReactor(Reactor::Setup setup) {
  return std::make_shared<TypedReactor<Request, Response>>(std::move(setup));
}

absl::StatusOr<Caller> Admit(Authenticator& authenticator, Credentials credentials,
                             const Context& context) {
  const auto& metadata = context.client_metadata();
  if (const auto found = metadata.find("authorization"); found != metadata.end()) {
    constexpr std::string_view kScheme = "Bearer ";
    const std::string_view value =
        absl::StripAsciiWhitespace(std::string_view(found->second.data(), found->second.size()));
    if (!absl::StartsWithIgnoreCase(value, kScheme)) {
      return absl::UnauthenticatedError("send a token as `authorization: Bearer SECRET`");
    }
    credentials.token = absl::StripAsciiWhitespace(value.substr(kScheme.size()));
  }
  return authenticator.Admit(std::move(credentials));
}

// Replaces the services that protoc generates, so that every call is a ByteStream.
class ByteService final : public grpc::Service {
 public:
  using Start = std::function<ByteStream*(Context* context, Connection& connection)>;

  explicit ByteService(const Connections& connections) : connections_(connections) {}

  void Add(const char* path, Start start) {
    using grpc::ByteBuffer;
    namespace rpc = grpc::internal;
    const auto find_and_start = [this, start = std::move(start)](Context* context) {
      const std::shared_ptr<Connection> connection = connections_.Find(context->peer());
      return connection ? start(context, *connection)
                        : Refuse(absl::UnavailableError("the connection is closing"));
    };
    AddMethod(new rpc::RpcServiceMethod(path, rpc::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(methods_added_++,
                          new rpc::CallbackBidiHandler<ByteBuffer, ByteBuffer>(find_and_start));
  }

 private:
  const Connections& connections_;
  int methods_added_ = 0;
};

}  // namespace

std::unique_ptr<grpc::Service> Services::MakeWeft() {
  auto service = std::make_unique<ByteService>(connections_);
  const auto add = [&](const char* path, Shape shape, Maker make) {
    service->Add(path, [this, shape, make](Context* context, Connection& connection) {
      absl::StatusOr<Caller> caller = Admit(authenticator_, connection.credentials(), *context);
      if (!caller.ok()) return Refuse(caller.status());
      std::shared_ptr<Traffic> traffic = TrafficOf(*caller->tenant);
      return make({*std::move(caller), context, std::move(traffic), shape})->Start(connection);
    });
  };
#define WEFT_ADD(Method, Request, Response, shape) \
  add("/weft.v1.Weft/" #Method, Shape::shape, MakeReactor<v1::Request, v1::Response>);
  WEFT_RPCS(WEFT_ADD)
#undef WEFT_ADD
  return service;
}

std::unique_ptr<grpc::Service> Services::MakeHealth() {
  auto service = std::make_unique<ByteService>(connections_);
  for (const bool watches : {false, true}) {
    service->Add(watches ? "/grpc.health.v1.Health/Watch" : "/grpc.health.v1.Health/Check",
                 [this, watches](Context* /*context*/, Connection& connection) {
                   return health_.Start(watches, connection.is_stranger());
                 });
  }
  return service;
}

std::shared_ptr<Traffic> Services::TrafficOf(const Tenant& tenant) {
  const absl::MutexLock lock(mutex_);
  std::shared_ptr<Traffic>& traffic = traffic_[&tenant];
  if (traffic == nullptr) traffic = std::make_shared<Traffic>(authenticator_.UsageOf(tenant));
  return traffic;
}

}  // namespace weft::api
