#include "server/daemon/web/site.h"

#include <chrono>
#include <future>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/digest.h"
#include "core/explain/explain.h"
#include "server/daemon/rpc/handlers.h"
#include "server/daemon/rpc/stats.h"
#include "server/daemon/web/http.h"
#include "server/daemon/web/overview.h"

namespace weft::web {
namespace {

constexpr auto kLoopTimeout = std::chrono::seconds(2);
constexpr size_t kJobsShown = 25;

// Runs `query` on the tenant's loop, whether or not anybody still waits for it.
template <typename Query>
auto Post(api::Tenant& tenant, Query query) {
  std::packaged_task task([&tenant, query = std::move(query)] { return query(tenant); });
  auto answer = task.get_future();
  tenant.loop().Post(std::move(task));
  return answer;
}

// Returns nullopt if the loop is too busy.
template <typename Query>
auto Ask(api::Tenant& tenant, Query query) -> std::optional<decltype(query(tenant))> {
  auto answer = Post(tenant, std::move(query));
  if (answer.wait_for(kLoopTimeout) != std::future_status::ready) return std::nullopt;
  return answer.get();
}

// A browser sends the password with any site's form, so a form must also show that it came from one
// of these pages.
std::string FormKeyOf(const api::Caller& caller) {
  return DigestOf("form", caller.credentials.token);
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

Response ShowOverview(const api::Caller& caller) {
  Overview overview = MakeOverview(caller);
  overview.form_key = FormKeyOf(caller);
  const auto recent = [](api::Tenant& tenant) {
    std::vector<v1::JobInfo> jobs = tenant.jobs().Recent(kJobsShown);
    for (v1::JobInfo& job : jobs) job.set_tenant(tenant.name());
    return jobs;
  };
  std::vector<std::future<std::vector<v1::JobInfo>>> answers;
  for (api::Tenant* tenant : caller.authenticator->tenants()) {
    if (caller.admin || tenant == caller.tenant) answers.push_back(Post(*tenant, recent));
  }
  const auto deadline = std::chrono::steady_clock::now() + kLoopTimeout;
  for (auto& answer : answers) {
    if (answer.wait_until(deadline) == std::future_status::ready)
      std::ranges::move(answer.get(), std::back_inserter(overview.jobs));
  }
  return Page(OverviewPage(overview));
}

// It doesn't wait for the job to end, since the overview shows that.
Response CancelJob(const api::Caller& caller, api::Tenant& owner, uint64_t id, std::string home) {
  const std::optional<absl::Status> found = Ask(owner, [caller, id](api::Tenant& tenant) {
    WEFT_RETURN_IF_ERROR(tenant.jobs().Describe(id).status());
    api::CancelFor(caller, tenant, id,
                   std::make_shared<api::CallbackResponder<v1::JobInfo>>([](const auto&) {}));
    return absl::OkStatus();
  });
  if (found && !found->ok()) return Refusal(404, found->message());
  return {.status = 303, .location = std::move(home)};
}

Response ShowJob(api::Tenant& owner, uint64_t id, std::string home) {
  struct Found {
    JobView view;
    std::shared_ptr<const Program> program;
  };
  auto answer = Ask(owner, [id](api::Tenant& tenant) -> absl::StatusOr<Found> {
    Found found{.program = tenant.jobs().ProgramOf(id)};
    WEFT_ASSIGN_OR_RETURN(found.view.info, tenant.jobs().Describe(id));
    if (const v1::Trace* trace = tenant.jobs().TraceOf(id)) found.view.trace = *trace;
    return found;
  });
  if (!answer) return Refusal(503, "the tenant is busy; try again");
  absl::StatusOr<Found>& found = *answer;
  if (!found.ok()) return Refusal(404, found.status().message());
  if (found->program) found->view.graph_svg = GraphSvg(found->program->graph);
  found->view.home = std::move(home);
  return Page(JobPage(found->view));
}

// Serves [/tenants/NAME]/jobs/ID[/cancel/KEY].
Response RouteToJob(const api::Caller& caller, const Request& request) {
  const std::vector<std::string> all = absl::StrSplit(request.path, '/');
  std::span<const std::string> words = std::span(all).subspan(1);
  std::string home;
  for (size_t depth = 1; depth < words.size(); ++depth) home += "../";
  std::string tenant;
  if (words.size() > 2 && words[0] == "tenants") {
    tenant = words[1];
    words = words.subspan(2);
  }
  const bool cancels = words.size() == 4 && words[2] == "cancel";
  uint64_t id = 0;
  if (!(words.size() == 2 || cancels) || words[0] != "jobs" || !absl::SimpleAtoi(words[1], &id))
    return Refusal(404, "there is no such page");
  const absl::StatusOr<api::Tenant*> owner = caller.authenticator->FindTenant(caller, tenant);
  if (absl::IsPermissionDenied(owner.status())) return Refusal(403, owner.status().message());
  if (!owner.ok() || *owner == nullptr) return Refusal(404, "that tenant has no jobs");
  if (cancels != request.is_post) return Refusal(405, cancels ? "use POST" : "use GET");
  if (!cancels) return ShowJob(**owner, id, std::move(home));
  if (words[3] != FormKeyOf(caller)) return Refusal(403, "the form isn't from this status page");
  return CancelJob(caller, **owner, id, std::move(home));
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

  if (request.path != "/" && request.path != "/metrics") return RouteToJob(*caller, request);
  if (request.is_post) return Refusal(405, "use GET");
  if (request.path == "/") return ShowOverview(*caller);
  return {.content_type = "text/plain; version=0.0.4", .body = MetricsText(MakeOverview(*caller))};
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
