// The calls in which an admin may name any tenant, and those about the whole daemon.

#include <algorithm>

#include "base/log.h"
#include "server/daemon/rpc/authenticator.h"
#include "server/daemon/rpc/handlers.h"
#include "server/daemon/tenant/response_limits.h"

namespace weft::api {
namespace {

using store::UsageLog;

void SetTenant(const std::string& name, v1::JobInfo& job) { job.set_tenant(name); }
void SetTenant(const std::string& name, v1::JobLog& log) { log.mutable_job()->set_tenant(name); }
void SetTenant(const std::string& name, v1::ListJobsResponse& list) {
  for (v1::JobInfo& job : *list.mutable_jobs()) job.set_tenant(name);
}

// Calls work(tenant, request, responder) on the loop of the tenant that the request names.
template <typename Request, typename Response, typename Work>
HandlerOr ServeAsTenant(const Caller& caller, CallPtr<Request, Response> call, Work work) {
  Request request = *call->Read();
  if (request.tenant().empty()) {
    work(*caller.tenant, request, std::move(call));
    return nullptr;
  }
  WEFT_ASSIGN_OR_RETURN(Tenant* const tenant,
                        caller.authenticator->FindTenant(caller, request.tenant()));
  if (tenant == nullptr) {
    if constexpr (!std::is_same_v<Response, v1::ListJobsResponse>)
      return absl::NotFoundError(absl::StrCat("the tenant ", request.tenant(), " has no jobs"));
    call->Respond(Response());
    return nullptr;
  }
  // Only the caller's loop may use the call.
  auto relay = std::make_shared<CallbackResponder<Response>>(
      [&loop = caller.tenant->loop(), call = std::move(call),
       name = request.tenant()](absl::StatusOr<Response> response) mutable {
        if (response.ok()) SetTenant(name, *response);
        loop.Post([call = std::move(call), response = std::move(response)]() mutable {
          call->Respond(std::move(response));
        });
      });
  tenant->loop().Post([tenant, request = std::move(request), relay = std::move(relay),
                       work = std::move(work)] { work(*tenant, request, relay); });
  return nullptr;
}

absl::StatusOr<UsageLog::Query> ToQuery(const Caller& caller, const v1::ListUsageRequest& request) {
  const std::string& own = caller.tenant->name();
  if (!caller.admin && !request.tenant().empty() && request.tenant() != own) {
    return MakeError(absl::StatusCode::kPermissionDenied, {},
                     "only an admin can see another tenant's usage",
                     "leave out the tenant for your own");
  }
  if (!(request.since() >= 0 && request.until() >= 0))
    return absl::InvalidArgumentError("a time is negative, or not a number");
  const auto has = [&](int key) { return std::ranges::contains(request.keys(), key); };
  return UsageLog::Query{.tenant = caller.admin ? request.tenant() : own,
                         .since = absl::UnixEpoch() + absl::Seconds(request.since()),
                         .until = request.until() == 0
                                      ? absl::InfiniteFuture()
                                      : absl::UnixEpoch() + absl::Seconds(request.until()),
                         .by_day = has(v1::ListUsageRequest::DAY),
                         .by_device = has(v1::ListUsageRequest::DEVICE),
                         .by_job = has(v1::ListUsageRequest::JOB),
                         // No row is shorter than this, so more rows can't fit.
                         .most_rows = kMaxResponseBytes / 4};
}

// This may block.
absl::StatusOr<v1::ListUsageResponse> SumUsage(UsageLog& log, const UsageLog::Query& query) {
  WEFT_ASSIGN_OR_RETURN(const auto rows, log.Sum(query));
  v1::ListUsageResponse response;
  for (const auto& [key, amount] : rows) {
    v1::Usage& row = *response.add_rows();
    row.set_tenant(key.tenant);
    if (query.by_day) {
      row.set_day(
          absl::FormatTime("%F", absl::UnixEpoch() + absl::Hours(key.hour), absl::UTCTimeZone()));
    }
    if (query.by_device) row.set_place(PlaceName(Device(static_cast<int>(key.device))));
    row.set_job_id(key.job);
    row.set_job_name(key.name);
    row.set_jobs(amount.jobs);
    row.set_device_seconds(amount.seconds);
  }
  if (response.ByteSizeLong() <= kMaxResponseBytes) return response;
  return MakeError(absl::StatusCode::kResourceExhausted, {},
                   absl::StrCat("the usage takes over ", kMaxResponseBytes, " bytes"),
                   "ask for a shorter time, or for one tenant");
}

}  // namespace

void CancelFor(const Caller& caller, Tenant& tenant, uint64_t id,
               std::shared_ptr<Responder<v1::JobInfo>> call) {
  if (&tenant == caller.tenant)
    return tenant.jobs().Cancel(id, "the job was cancelled", std::move(call));
  Log(LogLevel::kInfo, "cancel_by_admin",
      {{"tenant", tenant.name()}, {"job", id}, {"by", caller.tenant->name()}});
  tenant.jobs().Cancel(
      id, absl::StrCat("the job was cancelled by an admin (", caller.tenant->name(), ")"),
      std::move(call));
}

HandlerOr Serve(const Caller& caller, CallPtr<v1::GetJobRequest, v1::JobInfo> call) {
  return ServeAsTenant(caller, std::move(call), [](Tenant& tenant, const auto& request, auto to) {
    to->Respond(tenant.jobs().Describe(request.id()));
  });
}

HandlerOr Serve(const Caller& caller, CallPtr<v1::ListJobsRequest, v1::ListJobsResponse> call) {
  return ServeAsTenant(caller, std::move(call), [](Tenant& tenant, const auto& request, auto to) {
    to->Respond(tenant.jobs().List(request.after_id(), request.unfinished()));
  });
}

HandlerOr Serve(const Caller& caller, CallPtr<v1::GetJobLogRequest, v1::JobLog> call) {
  return ServeAsTenant(caller, std::move(call), [](Tenant& tenant, const auto& request, auto to) {
    tenant.jobs().ReadLog(request.id(), std::move(to));
  });
}

HandlerOr Serve(const Caller& caller, CallPtr<v1::CancelJobRequest, v1::JobInfo> call) {
  return ServeAsTenant(caller, std::move(call),
                       [caller](Tenant& tenant, const auto& request, auto to) {
                         CancelFor(caller, tenant, request.id(), std::move(to));
                       });
}

HandlerOr Serve(const Caller& caller, CallPtr<v1::ListUsageRequest, v1::ListUsageResponse> call) {
  WEFT_ASSIGN_OR_RETURN(UsageLog::Query query, ToQuery(caller, *call->Read()));
  caller.tenant->UpdateStats();
  caller.authenticator->InBackground(
      [caller, query = std::move(query), call = std::move(call)]() mutable {
        if (caller.admin) caller.authenticator->CollectStats();
        caller.tenant->loop().Post(
            [call = std::move(call), usage = SumUsage(caller.authenticator->usage_log(), query)] {
              call->Respond(usage);
            });
      });
  return nullptr;
}

absl::StatusOr<v1::DrainResponse> Answer(const Caller& caller, const v1::DrainRequest& request) {
  if (!caller.admin) return absl::PermissionDeniedError("only an admin can drain the daemon");
  caller.authenticator->SetDrained(!request.undo());
  Log(LogLevel::kInfo, request.undo() ? "drain_undone" : "drained",
      {{"by", caller.tenant->name()}});
  return v1::DrainResponse();
}

}  // namespace weft::api
