#include "client/transport/connection.h"

namespace weft::client {

Connection::Connection(const std::string& address, const Credentials& credentials, Route route)
    : channel_(std::make_unique<Channel>(address, credentials, route == Route::kFastest)) {}

absl::StatusOr<std::unique_ptr<Session>> Connection::OpenSession() {
  auto opened = std::make_unique<Session>();
  opened->call_ = channel_->Ask("OpenSession", v1::OpenSessionRequest());
  WEFT_RETURN_IF_ERROR(ReadFirst(*opened->call_, opened->session_));
  return opened;
}

absl::StatusOr<v1::DaemonStatus> Connection::GetStatus() {
  return channel_->Unary<v1::DaemonStatus>("GetStatus", v1::GetStatusRequest());
}

absl::StatusOr<v1::ModuleInfo> Connection::AddModule(const v1::Module& module,
                                                     uint64_t session_id) {
  v1::AddModuleRequest request;
  *request.mutable_module() = module;
  request.set_session_id(session_id);
  return channel_->Unary<v1::ModuleInfo>("AddModule", request);
}

absl::Status Connection::RemoveModule(uint64_t id) {
  return channel_->Tell("RemoveModule", WithId<v1::RemoveModuleRequest>(id));
}

absl::StatusOr<v1::GraphInfo> Connection::RegisterGraph(const v1::Graph& graph,
                                                        uint64_t session_id) {
  v1::RegisterGraphRequest request;
  *request.mutable_graph() = graph;
  request.set_session_id(session_id);
  return RegisterGraph(request);
}

absl::StatusOr<v1::GraphInfo> Connection::RegisterGraph(const v1::RegisterGraphRequest& request) {
  return channel_->Unary<v1::GraphInfo>("RegisterGraph", request);
}

absl::Status Connection::RemoveGraph(uint64_t id) {
  return channel_->Tell("RemoveGraph", WithId<v1::RemoveGraphRequest>(id));
}

absl::StatusOr<std::string> Connection::Explain(const v1::ExplainRequest& request) {
  const std::unique_ptr<Call> call = channel_->Ask("Explain", request);
  std::string text;
  for (v1::Explanation part; call->Read(part);) text += part.chunk();
  WEFT_RETURN_IF_ERROR(call->Finish());
  return text;
}

absl::Status Connection::Signal(const std::string& event) {
  v1::SignalRequest request;
  request.set_event(event);
  return channel_->Tell("Signal", request);
}

absl::Status Connection::Await(const std::string& event, absl::Duration timeout) {
  v1::AwaitRequest request;
  request.set_event(event);
  if (timeout < absl::InfiniteDuration()) {
    request.set_deadline_seconds(absl::ToDoubleSeconds(std::max(timeout, absl::Milliseconds(1))));
  }
  // Only the daemon can give up without losing a signal. The call's own deadline is a fallback.
  return channel_->Tell("Await", request, timeout + absl::Seconds(10));
}

absl::StatusOr<v1::Token> Connection::CreateToken(const v1::CreateTokenRequest& request) {
  return channel_->Unary<v1::Token>("CreateToken", request);
}

absl::StatusOr<std::vector<v1::Token>> Connection::ListTokens(const std::string& tenant) {
  v1::ListTokensRequest request;
  request.set_tenant(tenant);
  WEFT_ASSIGN_OR_RETURN(const auto list,
                        channel_->Unary<v1::ListTokensResponse>("ListTokens", request));
  return std::vector(list.tokens().begin(), list.tokens().end());
}

absl::Status Connection::RevokeToken(const std::string& id) {
  v1::RevokeTokenRequest request;
  request.set_id(id);
  return channel_->Tell("RevokeToken", request);
}

absl::StatusOr<v1::ListUsageResponse> Connection::ListUsage(const v1::ListUsageRequest& request) {
  return channel_->Unary<v1::ListUsageResponse>("ListUsage", request);
}

absl::Status Connection::Drain(bool undo) {
  v1::DrainRequest request;
  request.set_undo(undo);
  return channel_->Tell("Drain", request);
}

}  // namespace weft::client
