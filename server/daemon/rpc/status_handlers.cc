// Status and tokens: the calls whose answers depend on who asks.

#include <cmath>

#include "absl/time/clock.h"
#include "base/log.h"
#include "base/version.h"
#include "server/daemon/check/names.h"
#include "server/daemon/rpc/authenticator.h"
#include "server/daemon/rpc/handlers.h"
#include "server/daemon/rpc/stats.h"
#include "server/daemon/tenant/response_limits.h"

namespace weft::api {
namespace {

v1::DaemonStatus OwnStatus(const Caller& caller, const TenantStats& stats) {
  Tenant& tenant = *caller.tenant;
  const EngineStatus& engine = stats.engine;
  v1::DaemonStatus status;
  status.set_version(kVersion);
  for (const DeviceFacts& facts : tenant.machine().devices()) {
    const Place place = Device(status.devices_size());
    v1::DaemonStatus::Device& device = *status.add_devices();
    device.set_place(PlaceName(place));
    device.set_backend(facts.cuda ? "cuda" : "cpu");
    device.set_name(facts.name);
    device.set_ordinal(facts.cuda ? facts.ordinal : DeviceIndex(place));
    device.set_memory_bytes(AtPlace(engine.budget_bytes, place));
    device.set_used_bytes(AtPlace(engine.used_bytes, place));
  }
  status.set_host_used_bytes(AtPlace(engine.used_bytes, Place::kHost));
  status.set_sessions(tenant.sessions().size());
  status.set_data(tenant.data().size());
  status.set_graphs(tenant.graphs().size());
  status.set_queued_jobs(engine.queued_jobs);
  status.set_running_jobs(engine.running_jobs);
  status.set_worker_pid(engine.worker_pid);
  status.set_workers_replaced(engine.workers_replaced);
  status.set_tenant(tenant.name());
  status.set_admin(caller.admin);
  status.set_sandbox_fault(caller.authenticator->options().sandbox_fault);
  status.set_keeps_state(caller.authenticator->options().state != nullptr);
  status.set_draining(caller.authenticator->draining());
  return status;
}

// This may block.
void AddSharedStatus(const Authenticator& authenticator, const TenantStats& own,
                     v1::DaemonStatus& status) {
  const MachineStatus machine = authenticator.machine().Status();
  for (int index = 0; index < status.devices_size() && index < machine.devices.size(); ++index) {
    DescribeDevice(machine.devices[index], *status.mutable_devices(index));
  }
  status.set_keeper_pid(authenticator.machine().device_manager().pid());
  if (!status.admin()) return DescribeTenant(own, *status.add_tenants());
  for (const TenantStats& stats : authenticator.CollectStats())
    DescribeTenant(stats, *status.add_tenants());
}

absl::Status CheckMayManage(const Caller& caller, const std::string& tenant) {
  if (caller.admin || tenant == caller.tenant->name()) return absl::OkStatus();
  return MakeError(absl::StatusCode::kPermissionDenied, {},
                   "only an admin can manage another tenant's tokens",
                   "leave out the tenant for your own");
}

v1::Token FromToken(const AccessToken& token) {
  v1::Token message;
  message.set_id(token.id);
  message.set_tenant(token.tenant);
  message.set_note(token.note);
  message.set_created(absl::ToDoubleSeconds(token.created - absl::UnixEpoch()));
  if (token.expires != absl::InfiniteFuture()) {
    message.set_expires(absl::ToDoubleSeconds(token.expires - absl::UnixEpoch()));
  }
  return message;
}

void LogToken(std::string_view event, const Caller& caller, const AccessToken& token) {
  Log(LogLevel::kInfo, event,
      {{"tenant", token.tenant},
       {"token", token.id},
       {"note", token.note},
       {"by", caller.tenant->name()}});
}

}  // namespace

HandlerOr Serve(const Caller& caller, CallPtr<v1::GetStatusRequest, v1::DaemonStatus> call) {
  TenantStats own = caller.tenant->UpdateStats();
  v1::DaemonStatus status = OwnStatus(caller, own);
  caller.authenticator->InBackground(
      [&authenticator = *caller.authenticator, &loop = caller.tenant->loop(), own = std::move(own),
       status = std::move(status), call = std::move(call)]() mutable {
        AddSharedStatus(authenticator, own, status);
        loop.Post([call = std::move(call), status = std::move(status)] { call->Respond(status); });
      });
  return nullptr;
}

absl::StatusOr<v1::Token> Answer(const Caller& caller, const v1::CreateTokenRequest& request) {
  AccessToken token{.tenant = request.tenant().empty() ? caller.tenant->name() : request.tenant(),
                    .note = request.note(),
                    .maker = caller.token_id,
                    .created = absl::Now()};
  WEFT_RETURN_IF_ERROR(CheckMayManage(caller, token.tenant));
  if (const auto identity = caller.authenticator->roster()->OfTenant(token.tenant);
      !identity.ok()) {
    return absl::NotFoundError(identity.status().message());
  }
  if (token.note.size() > check::kMaxNameBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a token's note has at most ", check::kMaxNameBytes, " bytes"));
  }
  const double seconds = request.lifetime_seconds();
  if (std::isnan(seconds) || seconds < 0) {
    return MakeError(absl::StatusCode::kInvalidArgument, {},
                     absl::StrCat("the token's lifetime is ", seconds, " seconds"),
                     "give a positive number, or 0 for one that lasts until it is revoked");
  }
  if (seconds > 0) token.expires = token.created + absl::Seconds(seconds);
  WEFT_ASSIGN_OR_RETURN(const TokenStore::Made made,
                        caller.authenticator->tokens().Create(std::move(token)));
  LogToken("token_created", caller, made.token);
  v1::Token message = FromToken(made.token);
  message.set_secret(made.secret);
  return message;
}

absl::StatusOr<v1::ListTokensResponse> Answer(const Caller& caller,
                                              const v1::ListTokensRequest& request) {
  const std::string& tenant =
      request.tenant().empty() && !caller.admin ? caller.tenant->name() : request.tenant();
  WEFT_RETURN_IF_ERROR(CheckMayManage(caller, tenant));
  WEFT_RETURN_IF_ERROR(caller.authenticator->tokens().fault());
  v1::ListTokensResponse response;
  for (const AccessToken& token : caller.authenticator->tokens().List(tenant)) {
    *response.add_tokens() = FromToken(token);
  }
  if (response.ByteSizeLong() > kMaxResponseBytes) {
    return MakeError(absl::StatusCode::kResourceExhausted, {},
                     absl::StrCat("all tenants' tokens take over ", kMaxResponseBytes, " bytes"),
                     "list one tenant's at a time");
  }
  return response;
}

absl::StatusOr<v1::RevokeTokenResponse> Answer(const Caller& caller,
                                               const v1::RevokeTokenRequest& request) {
  WEFT_RETURN_IF_ERROR(caller.authenticator->tokens().fault());
  const std::optional<AccessToken> token = caller.authenticator->tokens().Find(request.id());
  if (!token || !CheckMayManage(caller, token->tenant).ok()) {
    return MakeError(absl::StatusCode::kNotFound, {},
                     "there is no token " + check::Quote(request.id()),
                     "give its id, which `weft token list` shows, not its secret");
  }
  WEFT_RETURN_IF_ERROR(caller.authenticator->RevokeToken(token->id));
  LogToken("token_revoked", caller, *token);
  return v1::RevokeTokenResponse();
}

}  // namespace weft::api
