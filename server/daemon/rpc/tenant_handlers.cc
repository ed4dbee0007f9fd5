// Sessions, modules, graphs and events.

#include "server/daemon/check/names.h"
#include "server/daemon/rpc/handlers.h"

namespace weft::api {

HandlerOr Serve(Tenant& tenant, CallPtr<v1::OpenSessionRequest, v1::Session> call) {
  WEFT_RETURN_IF_ERROR(tenant.quota_checks().CheckNewHandle());
  const SessionId id = tenant.sessions().Open();
  HandlerPtr handler = AtCallEnd([&tenant, id] { tenant.EndSession(id); });
  v1::Session session;
  session.set_id(Number(id));
  call->Write(std::move(session));
  return handler;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::AddModuleRequest, v1::ModuleInfo> call) {
  const v1::AddModuleRequest request = *call->Read();
  tenant.graphs().AddModule(request.module(), SessionId{request.session_id()},
                            [call = std::move(call)](const absl::StatusOr<uint64_t>& id) {
                              if (!id.ok()) return call->Finish(id.status());
                              v1::ModuleInfo info;
                              info.set_id(*id);
                              call->Respond(std::move(info));
                            });
  return nullptr;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::RemoveModuleRequest, v1::RemoveModuleResponse> call) {
  tenant.graphs().RemoveModule(call->Read()->id(), ThenRespond(call));
  return nullptr;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::RegisterGraphRequest, v1::GraphInfo> call) {
  v1::RegisterGraphRequest request = *call->Read();
  const SessionId session{request.session_id()};
  WEFT_RETURN_IF_ERROR(tenant.graphs().CheckAdd(request.name(), session));
  auto waiter = std::make_shared<Handler>();  // It expires when the call ends.
  tenant.graphs().Build(
      std::move(*request.mutable_graph()), session, waiter,
      [&tenant, call, name = request.name()](absl::StatusOr<GraphCatalog::Built> built) {
        if (!built.ok()) return call->Finish(built.status());
        if (call->Ended()) return;  // Nobody would know its id.
        v1::GraphInfo info;
        info.set_name(name);
        info.set_tasks(built->graph->task_count());
        info.set_kernels_compiled(built->kernels_compiled);
        tenant.graphs().Add(std::move(built->graph), name,
                            [call, info](const absl::StatusOr<uint64_t>& id) mutable {
                              if (!id.ok()) return call->Finish(id.status());
                              info.set_id(*id);
                              call->Respond(std::move(info));
                            });
      });
  return waiter;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::RemoveGraphRequest, v1::RemoveGraphResponse> call) {
  tenant.graphs().Remove(call->Read()->id(), ThenRespond(call));
  return nullptr;
}

absl::StatusOr<v1::ListGraphsResponse> Answer(Tenant& tenant,
                                              const v1::ListGraphsRequest& request) {
  return tenant.graphs().List(request.after_id());
}

absl::StatusOr<v1::SignalResponse> Answer(Tenant& tenant, const v1::SignalRequest& request) {
  WEFT_RETURN_IF_ERROR(check::CheckName("event", request.event()));
  if (!tenant.engine().HasEvent(request.event()))
    WEFT_RETURN_IF_ERROR(tenant.quota_checks().CheckDaemonMemory("a new event"));
  tenant.engine().Signal(request.event());
  return v1::SignalResponse();
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::AwaitRequest, v1::AwaitResponse> call) {
  const v1::AwaitRequest request = *call->Read();
  WEFT_RETURN_IF_ERROR(check::CheckName("event", request.event()));
  Engine& engine = tenant.engine();
  const uint64_t wait = engine.Await(request.event(), [&engine, event = request.event(), call] {
    // If the client gave up just as the signal came, pass the signal on to the next waiter.
    if (call->Ended()) return engine.Signal(event);
    call->Respond(v1::AwaitResponse());
  });
  EventLoop::Handle deadline;
  if (request.deadline_seconds() > 0) {
    deadline = tenant.loop().After(absl::Seconds(request.deadline_seconds()), [call] {
      call->Finish(absl::DeadlineExceededError("no signal came before the deadline"));
    });
  }
  return AtCallEnd([&engine, wait, deadline] { engine.AbandonAwait(wait); });
}

}  // namespace weft::api
