// Sessions, status, modules, graphs and events.

#include <optional>

#include "server/api/handlers.h"
#include "server/api/version.h"
#include "server/check/names.h"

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

// Stands for a call that is still there.
class Waiter final : public Handler {
 public:
  void Advance() override {}
};

class AwaitEvent final : public Handler {
 public:
  AwaitEvent(Engine& engine, std::string event, CallPtr<v1::AwaitRequest, v1::AwaitResponse> call)
      : engine_(engine), wait_(engine.Await(event, [&engine, event, call = std::move(call)] {
          // A signal that comes as the client gives up is for somebody else.
          if (call->Ended()) return engine.Signal(event);
          call->Respond(v1::AwaitResponse());
        })) {}
  ~AwaitEvent() override { engine_.AbandonAwait(wait_); }

  void Advance() override {}

 private:
  Engine& engine_;
  const uint64_t wait_;
};

}  // namespace

HandlerPtr Serve(Tenant& tenant, CallPtr<v1::OpenSessionRequest, v1::Session> call) {
  auto handler = std::make_shared<OpenSession>(tenant);
  v1::Session session;
  session.set_id(Number(handler->id()));
  call->Write(std::move(session));
  return handler;
}

absl::StatusOr<v1::DaemonStatus> Answer(Tenant& tenant, const v1::GetStatusRequest&) {
  const EngineStatus engine = tenant.engine().Status();
  v1::DaemonStatus status;
  status.set_version(kVersion);
  for (const DeviceFacts& facts : tenant.keeper().devices()) {
    const Place place = Device(status.devices_size());
    v1::DaemonStatus::Device& device = *status.add_devices();
    device.set_place(PlaceName(place));
    device.set_backend(facts.cuda ? "cuda" : "cpu");
    device.set_name(facts.name);
    device.set_memory_bytes(engine.budget_bytes[Number(place)]);
    device.set_used_bytes(engine.used_bytes[Number(place)]);
  }
  status.set_host_used_bytes(engine.used_bytes[Number(Place::kHost)]);
  status.set_sessions(tenant.sessions().size());
  status.set_data(tenant.data().size());
  status.set_graphs(tenant.graphs().size());
  status.set_queued_jobs(engine.queued_jobs);
  status.set_running_jobs(engine.running_jobs);
  status.set_worker_pid(engine.worker_pid);
  status.set_workers_replaced(engine.workers_replaced);
  status.set_keeper_pid(tenant.keeper().pid());
  return status;
}

absl::StatusOr<v1::ModuleInfo> Answer(Tenant& tenant, const v1::AddModuleRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const uint64_t id, tenant.graphs().AddModule(
                                               request.module(), SessionId{request.session_id()}));
  v1::ModuleInfo info;
  info.set_id(id);
  return info;
}

absl::StatusOr<v1::RemoveModuleResponse> Answer(Tenant& tenant,
                                                const v1::RemoveModuleRequest& request) {
  WEFT_RETURN_IF_ERROR(tenant.graphs().RemoveModule(request.id()));
  return v1::RemoveModuleResponse();
}

HandlerPtr Serve(Tenant& tenant, CallPtr<v1::RegisterGraphRequest, v1::GraphInfo> call) {
  v1::RegisterGraphRequest request = *call->Read();
  auto waiter = std::make_shared<Waiter>();
  tenant.graphs().Build(std::move(*request.mutable_graph()), SessionId{request.session_id()},
                        waiter, [&tenant, call](absl::StatusOr<GraphCatalog::Built> built) {
                          if (!built.ok()) return call->Finish(built.status());
                          if (call->Ended()) return;  // Nobody would know its id.
                          v1::GraphInfo info;
                          info.set_tasks(built->graph->task_count());
                          info.set_kernels_compiled(built->kernels_compiled);
                          info.set_id(tenant.graphs().Add(std::move(built->graph)));
                          call->Respond(std::move(info));
                        });
  return waiter;
}

absl::StatusOr<v1::RemoveGraphResponse> Answer(Tenant& tenant,
                                               const v1::RemoveGraphRequest& request) {
  WEFT_RETURN_IF_ERROR(tenant.graphs().Remove(request.id()));
  return v1::RemoveGraphResponse();
}

absl::StatusOr<v1::SignalResponse> Answer(Tenant& tenant, const v1::SignalRequest& request) {
  WEFT_RETURN_IF_ERROR(check::CheckName("event", request.event()));
  tenant.engine().Signal(request.event());
  return v1::SignalResponse();
}

HandlerPtr Serve(Tenant& tenant, CallPtr<v1::AwaitRequest, v1::AwaitResponse> call) {
  std::string event = call->Read()->event();
  if (const absl::Status status = check::CheckName("event", event); !status.ok()) {
    call->Finish(status);
    return nullptr;
  }
  return std::make_shared<AwaitEvent>(tenant.engine(), std::move(event), std::move(call));
}

}  // namespace weft::api
