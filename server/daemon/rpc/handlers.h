// The handlers of weft.proto's RPCs. Dispatch picks one by overload resolution on the request's
// type, and runs it on the tenant's loop. A handler that needs to know its caller takes `const
// Caller&` instead of `Tenant&`.
#pragma once

#include "server/daemon/rpc/caller.h"
#include "server/daemon/tenant/call.h"
#include "server/daemon/tenant/tenant.h"
#include "weft/v1/weft.pb.h"

namespace weft::api {

using HandlerOr = absl::StatusOr<HandlerPtr>;

// Returns a handler that does nothing until its call ends, and then runs `work`.
template <typename Work>
HandlerPtr AtCallEnd(Work work) {
  static Handler idle;
  return {&idle, [work = std::move(work)](Handler*) { work(); }};
}

// Returns a callback that gives the call an empty response, or the error.
template <typename Request, typename Response>
Done<absl::Status> ThenRespond(CallPtr<Request, Response> call) {
  return [call = std::move(call)](const absl::Status& status) {
    status.ok() ? call->Respond(Response()) : call->Finish(status);
  };
}

// An RPC that is answered at once has an overload of Answer.
absl::StatusOr<v1::DataInfo> Answer(Tenant&, const v1::DeclareDataRequest&);
absl::StatusOr<v1::DataInfo> Answer(Tenant&, const v1::InspectDataRequest&);
absl::StatusOr<v1::ListDataResponse> Answer(Tenant&, const v1::ListDataRequest&);
absl::StatusOr<v1::ListGraphsResponse> Answer(Tenant&, const v1::ListGraphsRequest&);
absl::StatusOr<v1::SignalResponse> Answer(Tenant&, const v1::SignalRequest&);
absl::StatusOr<v1::Token> Answer(const Caller&, const v1::CreateTokenRequest&);
absl::StatusOr<v1::ListTokensResponse> Answer(const Caller&, const v1::ListTokensRequest&);
absl::StatusOr<v1::RevokeTokenResponse> Answer(const Caller&, const v1::RevokeTokenRequest&);
absl::StatusOr<v1::DrainResponse> Answer(const Caller&, const v1::DrainRequest&);

// Any other RPC has an overload of Serve, which returns the call's handler, null if it needs none,
// or an error that fails the call.
HandlerOr Serve(const Caller&, CallPtr<v1::GetStatusRequest, v1::DaemonStatus>);
HandlerOr Serve(const Caller&, CallPtr<v1::GetJobRequest, v1::JobInfo>);
HandlerOr Serve(const Caller&, CallPtr<v1::ListJobsRequest, v1::ListJobsResponse>);
HandlerOr Serve(const Caller&, CallPtr<v1::GetJobLogRequest, v1::JobLog>);
HandlerOr Serve(const Caller&, CallPtr<v1::CancelJobRequest, v1::JobInfo>);
HandlerOr Serve(const Caller&, CallPtr<v1::ListUsageRequest, v1::ListUsageResponse>);
HandlerOr Serve(Tenant&, CallPtr<v1::OpenSessionRequest, v1::Session>);
HandlerOr Serve(Tenant&, CallPtr<v1::UploadRequest, v1::DataInfo>);
HandlerOr Serve(Tenant&, CallPtr<v1::DownloadRequest, v1::ValueChunk>);
HandlerOr Serve(Tenant&, CallPtr<v1::FreezeDataRequest, v1::DataInfo>);
HandlerOr Serve(Tenant&, CallPtr<v1::FreeDataRequest, v1::FreeDataResponse>);
HandlerOr Serve(Tenant&, CallPtr<v1::SaveDataRequest, v1::DataInfo>);
HandlerOr Serve(Tenant&, CallPtr<v1::RestoreDataRequest, v1::DataInfo>);
HandlerOr Serve(Tenant&, CallPtr<v1::NameDataRequest, v1::DataInfo>);
HandlerOr Serve(Tenant&, CallPtr<v1::AddModuleRequest, v1::ModuleInfo>);
HandlerOr Serve(Tenant&, CallPtr<v1::RemoveModuleRequest, v1::RemoveModuleResponse>);
HandlerOr Serve(Tenant&, CallPtr<v1::RegisterGraphRequest, v1::GraphInfo>);
HandlerOr Serve(Tenant&, CallPtr<v1::RemoveGraphRequest, v1::RemoveGraphResponse>);
HandlerOr Serve(Tenant&, CallPtr<v1::ExplainRequest, v1::Explanation>);
HandlerOr Serve(Tenant&, CallPtr<v1::RunRequest, v1::JobEvents>);
HandlerOr Serve(Tenant&, CallPtr<v1::SubmitRequest, v1::JobEvents>);
HandlerOr Serve(Tenant&, CallPtr<v1::WatchJobRequest, v1::JobEvents>);
HandlerOr Serve(Tenant&, CallPtr<v1::SuspendJobRequest, v1::JobInfo>);
HandlerOr Serve(Tenant&, CallPtr<v1::ResumeJobRequest, v1::JobInfo>);
HandlerOr Serve(Tenant&, CallPtr<v1::AwaitRequest, v1::AwaitResponse>);

// Cancels a job of the tenant for the caller, who may be an admin of another. Call it on the
// tenant's loop.
void CancelFor(const Caller& caller, Tenant& tenant, uint64_t id,
               std::shared_ptr<Responder<v1::JobInfo>> call);

}  // namespace weft::api
