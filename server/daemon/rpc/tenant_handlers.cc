// Sessions, modules, graphs and events.

#include "server/daemon/check/names.h"
#include "server/daemon/rpc/handlers.h"

namespace weft::api {
namespace {

class OpenSession final : public Handler {
 public:
  explicit OpenSession(Tenant& tenant) : tenant_(tenant), id_(tenant.sessions().Open()) {}
  ~OpenSession() override { tenant_.EndSession(id_); }

  void Advance() override {}
  SessionId id() const { return id_; }

 private:
  Tenant& tenant_;
  const SessionId id_;
};

// A handler that does nothing. A weak pointer to it shows whether its call is still open.
class Waiter final : public Handler {
 public:
  void Advance() override {}
};

class AwaitEvent final : public Handler {
 public:
  AwaitEvent(Tenant& tenant, const v1::AwaitRequest& request,
             const CallPtr<v1::AwaitRequest, v1::AwaitResponse>& call)
      : engine_(tenant.engine()) {
    wait_ = engine_.Await(request.event(), [&engine = engine_, event = request.event(), call] {
      // If the client gave up just as the signal came, pass the signal on to the next waiter.
      if (call->Ended()) return engine.Signal(event);
      call->Respond(v1::AwaitResponse());
    });
    if (request.deadline_seconds() > 0) {
      deadline_ = tenant.loop().After(absl::Seconds(request.deadline_seconds()), [call] {
        call->Finish(absl::DeadlineExceededError("no signal came before the deadline"));
      });
    }
  }
  ~AwaitEvent() override { engine_.AbandonAwait(wait_); }

  void Advance() override {}

 private:
  Engine& engine_;
  uint64_t wait_ = 0;
  EventLoop::Handle deadline_;
};

template <typename Request, typename Response>
Done<absl::Status> ThenRespond(CallPtr<Request, Response> call) {
  return [call = std::move(call)](const absl::Status& status) {
    if (status.ok()) call->Write({});
    call->Finish(status);
  };
}

}  // namespace

HandlerOr Serve(Tenant& tenant, CallPtr<v1::OpenSessionRequest, v1::Session> call) {
  WEFT_RETURN_IF_ERROR(tenant.quota_checks().CheckNewHandle());
  auto handler = std::make_shared<OpenSession>(tenant);
  v1::Session session;
  session.set_id(Number(handler->id()));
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
  const uint64_t id = call->Read()->id();
  tenant.graphs().RemoveModule(id, ThenRespond(std::move(call)));
  return nullptr;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::RegisterGraphRequest, v1::GraphInfo> call) {
  v1::RegisterGraphRequest request = *call->Read();
  const SessionId session{request.session_id()};
  WEFT_RETURN_IF_ERROR(tenant.graphs().CheckAdd(request.name(), session));
  auto waiter = std::make_shared<Waiter>();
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
  const uint64_t id = call->Read()->id();
  tenant.graphs().Remove(id, ThenRespond(std::move(call)));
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
  return std::make_shared<AwaitEvent>(tenant, request, call);
}

}  // namespace weft::api
