#include "server/daemon/web/site.h"

#include <chrono>
#include <future>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/explain/explain.h"
#include "server/daemon/rpc/stats.h"
#include "server/daemon/web/http.h"
#include "server/daemon/web/overview.h"

namespace weft::web {
namespace {

constexpr auto kLoopTimeout = std::chrono::seconds(2);
constexpr size_t kJobsShown = 25;

// Runs `query` on the tenant's loop. Returns nullopt if the loop is too busy, and the query then
// still runs later.
template <typename Query>
auto Ask(api::Tenant& tenant, Query query) -> std::optional<decltype(query(tenant))> {
  std::packaged_task task([&tenant, query = std::move(query)] { return query(tenant); });
  auto answer = task.get_future();
  tenant.loop().Post(std::move(task));
  if (answer.wait_for(kLoopTimeout) != std::future_status::ready) return std::nullopt;
  return answer.get();
}

Response Refusal(int status, std::string_view why) {
  return {.status = status, .body = absl::StrCat(why, "\n")};
}

Response Page(std::string html) {
  return {.content_type = "text/html; charset=utf-8", .body = std::move(html)};
}

Overview MakeOverview(const api::Caller& caller) {
  const api::Authenticator& authenticator = *caller.authenticator;
  Overview overview{caller.tenant->name(), caller.admin, authenticator.draining()};
  const MachineStatus machine = authenticator.machine().Status();
  for (size_t index = 0; index < machine.devices.size(); ++index) {
    v1::DaemonStatus::Device& device = overview.devices.emplace_back();
    device.set_place(PlaceName(Device(index)));
    device.set_name(authenticator.machine().devices()[index].name);
    api::DescribeDevice(machine.devices[index], device);
  }
  for (const api::TenantStats& stats : authenticator.CollectStats()) {
    if (!caller.admin && stats.policy.name != overview.caller) continue;
    TenantView& view = overview.tenants.emplace_back();
    api::DescribeTenant(stats, view.status);
    view.workers_replaced = stats.engine.workers_replaced;
    view.bytes_evicted = stats.engine.bytes_evicted;
    view.finished_jobs = stats.finished_jobs;
  }
  return overview;
}

// As in the API, even an admin sees only its own jobs.
Response ShowOverview(const api::Caller& caller) {
  Overview overview = MakeOverview(caller);
  const auto recent = [](api::Tenant& tenant) { return tenant.jobs().Recent(kJobsShown); };
  if (auto jobs = Ask(*caller.tenant, recent)) overview.jobs = *std::move(jobs);
  return Page(OverviewPage(overview));
}

Response ShowJob(const api::Caller& caller, uint64_t id) {
  struct Found {
    JobView view;
    std::shared_ptr<const Program> program;
  };
  auto answer = Ask(*caller.tenant, [id](api::Tenant& tenant) -> absl::StatusOr<Found> {
    Found found{.program = tenant.jobs().ProgramOf(id)};
    WEFT_ASSIGN_OR_RETURN(found.view.info, tenant.jobs().Describe(id));
    if (const v1::Trace* trace = tenant.jobs().TraceOf(id)) found.view.trace = *trace;
    return found;
  });
  if (!answer) return Refusal(503, "the tenant is busy; try again");
  absl::StatusOr<Found>& found = *answer;
  if (!found.ok()) return Refusal(404, found.status().message());
  if (found->program) found->view.graph_svg = GraphSvg(found->program->graph);
  return Page(JobPage(found->view));
}

Response Route(api::Authenticator& authenticator, const Request& request) {
  if (request.token.empty()) {
    return Refusal(401, "give a token from `weft token create`, as the password or a bearer token");
  }
  const absl::StatusOr<api::Caller> caller = authenticator.Admit({.token = request.token});
  if (!caller.ok()) {
    return Refusal(absl::IsUnauthenticated(caller.status()) ? 401 : 403, caller.status().message());
  }
  const std::optional<absl::Status> rate =
      Ask(*caller->tenant, [](api::Tenant& tenant) { return tenant.quota_checks().TakeRequest(); });
  if (rate && !rate->ok()) return Refusal(429, rate->message());

  std::string_view path = request.path;
  if (path == "/") return ShowOverview(*caller);
  if (path == "/metrics") {
    return {.content_type = "text/plain; version=0.0.4",
            .body = MetricsText(MakeOverview(*caller))};
  }
  if (uint64_t id = 0; absl::ConsumePrefix(&path, "/jobs/") && absl::SimpleAtoi(path, &id)) {
    return ShowJob(*caller, id);
  }
  return Refusal(404, "there is no such page");
}

}  // namespace

absl::StatusOr<std::shared_ptr<void>> StartSite(api::Authenticator& authenticator,
                                                const HostPort& address,
                                                const std::optional<TlsConfig>& tls) {
  if (!tls && !address.IsLoopback()) {
    return absl::InvalidArgumentError(
        absl::StrCat("web: on ", address.ToText(),
                     " tokens would cross the network in the clear\n"
                     "  give the config `tls`, or listen on a loopback address"));
  }
  return StartHttpServer(address, tls, [&authenticator](const Request& request) {
    return Route(authenticator, request);
  });
}

}  // namespace weft::web
