#include "client/transport/connection.h"

#include <cstdlib>

#include "absl/strings/string_view.h"
#include "client/transport/channel.h"

namespace weft::client {

Session::Session() = default;
Session::~Session() = default;

Credentials Credentials::FromEnvironment() {
  const auto variable = [](const char* name) {
    return std::string(absl::NullSafeStringView(std::getenv(name)));
  };
  return {.token = variable("WEFT_TOKEN"),
          .ca_file = variable("WEFT_CA"),
          .cert_file = variable("WEFT_CERT"),
          .key_file = variable("WEFT_KEY")};
}

Connection::Connection(const std::string& address, const Credentials& credentials, Route route)
    : channel_(std::make_unique<Channel>(address, credentials, route)) {}
Connection::~Connection() = default;
Connection::Connection(Connection&&) noexcept = default;
Connection& Connection::operator=(Connection&&) noexcept = default;

void Connection::Close() { channel_->Close(); }

absl::StatusOr<std::unique_ptr<Session>> Connection::OpenSession() {
  auto opened = std::make_unique<Session>();
  opened->call_ = channel_->Ask(WEFT_RPC(OpenSession), v1::OpenSessionRequest());
  if (absl::Status status = ReadFirst(*opened->call_, opened->session_); !status.ok())
    return status;
  return opened;
}

absl::StatusOr<v1::DaemonStatus> Connection::GetStatus() {
  return Unary<v1::DaemonStatus>(*channel_, WEFT_RPC(GetStatus), v1::GetStatusRequest());
}

absl::StatusOr<v1::ModuleInfo> Connection::AddModule(const v1::Module& module,
                                                     uint64_t session_id) {
  v1::AddModuleRequest request;
  *request.mutable_module() = module;
  request.set_session_id(session_id);
  return Unary<v1::ModuleInfo>(*channel_, WEFT_RPC(AddModule), request);
}

absl::Status Connection::RemoveModule(uint64_t id) {
  return Unary<v1::RemoveModuleResponse>(*channel_, WEFT_RPC(RemoveModule),
                                         WithId<v1::RemoveModuleRequest>(id))
      .status();
}

absl::StatusOr<v1::GraphInfo> Connection::RegisterGraph(const v1::Graph& graph,
                                                        uint64_t session_id) {
  v1::RegisterGraphRequest request;
  *request.mutable_graph() = graph;
  request.set_session_id(session_id);
  return RegisterGraph(request);
}

absl::StatusOr<v1::GraphInfo> Connection::RegisterGraph(const v1::RegisterGraphRequest& request) {
  return Unary<v1::GraphInfo>(*channel_, WEFT_RPC(RegisterGraph), request);
}

absl::Status Connection::RemoveGraph(uint64_t id) {
  return Unary<v1::RemoveGraphResponse>(*channel_, WEFT_RPC(RemoveGraph),
                                        WithId<v1::RemoveGraphRequest>(id))
      .status();
}

absl::StatusOr<std::vector<v1::GraphInfo>> Connection::ListGraphs() {
  return List<v1::ListGraphsRequest>(*channel_, WEFT_RPC(ListGraphs),
                                     &v1::ListGraphsResponse::graphs);
}

absl::StatusOr<std::string> Connection::Explain(const v1::ExplainRequest& request) {
  const std::unique_ptr<Call> call = channel_->Ask(WEFT_RPC(Explain), request);
  std::string text;
  for (v1::Explanation part; call->Read(part);) text += part.chunk();
  if (absl::Status status = call->Finish(); !status.ok()) return status;
  return text;
}

absl::Status Connection::Signal(const std::string& event) {
  v1::SignalRequest request;
  request.set_event(event);
  return Unary<v1::SignalResponse>(*channel_, WEFT_RPC(Signal), request).status();
}

absl::Status Connection::Await(const std::string& event, absl::Duration timeout) {
  v1::AwaitRequest request;
  request.set_event(event);
  if (timeout < absl::InfiniteDuration()) {
    request.set_deadline_seconds(absl::ToDoubleSeconds(std::max(timeout, absl::Milliseconds(1))));
  }
  // Only the daemon can give up without losing a signal. The call's own deadline is a fallback.
  return Unary<v1::AwaitResponse>(*channel_, WEFT_RPC(Await), request, timeout + absl::Seconds(10))
      .status();
}

absl::StatusOr<v1::Token> Connection::CreateToken(const v1::CreateTokenRequest& request) {
  return Unary<v1::Token>(*channel_, WEFT_RPC(CreateToken), request);
}

absl::StatusOr<std::vector<v1::Token>> Connection::ListTokens(const std::string& tenant) {
  v1::ListTokensRequest request;
  request.set_tenant(tenant);
  const auto list = Unary<v1::ListTokensResponse>(*channel_, WEFT_RPC(ListTokens), request);
  if (!list.ok()) return list.status();
  return std::vector(list->tokens().begin(), list->tokens().end());
}

absl::Status Connection::RevokeToken(const std::string& id) {
  v1::RevokeTokenRequest request;
  request.set_id(id);
  return Unary<v1::RevokeTokenResponse>(*channel_, WEFT_RPC(RevokeToken), request).status();
}

}  // namespace weft::client
