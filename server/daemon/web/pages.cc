#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "server/daemon/web/overview.h"

namespace weft::web {
namespace {

constexpr int kMaxSpans = 300;

constexpr std::string_view kStyle = R"(
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; margin: 2em auto; max-width: 72em; padding: 0 1em }
h1 { font-size: 1.5em; margin-bottom: 0 } h2 { font-size: 1.1em; margin-top: 1.8em }
a { color: #2456c4 } p { color: #5a6475 }
table { border-collapse: collapse; width: 100% }
th { color: #5a6475; font-weight: 500; text-align: left }
th, td { border-bottom: 1px solid #e2e6ec; padding: .3em .9em .3em 0; vertical-align: top }
td { overflow-wrap: break-word; max-width: 30em; white-space: pre-line }
.bar { background: #e9edf3; display: flex; height: .9em; margin-top: .3em; min-width: 12em }
.bar i { background: #3b6fe0 } .bar .other { background: #9aa5b6 } .bar .gap { background: none }
.bar .critical { background: #d9480f } .timeline .bar { min-width: 30em } .timeline i:last-child { min-width: 1px }
.graph { overflow: auto } form { margin: 0 })";

// HTML markup. Converting text to it escapes the text, unless Trusted is used.
class Html {
 public:
  Html() = default;
  Html(std::string_view text)
      : markup_(absl::StrReplaceAll(
            text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}})) {}
  Html(const std::string& text) : Html(std::string_view(text)) {}
  Html(const char* text) : Html(std::string_view(text)) {}

  static Html Trusted(std::string markup) {
    Html html;
    html.markup_ = std::move(markup);
    return html;
  }

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }
  const std::string& markup() const { return markup_; }

 private:
  std::string markup_;
};

using Attributes = std::initializer_list<std::pair<std::string_view, Html>>;

Html Element(std::string_view tag, const Html& content, Attributes attributes = {}) {
  std::string markup = absl::StrCat("<", tag);
  for (const auto& [name, value] : attributes) {
    absl::StrAppend(&markup, " ", name, "=\"", value.markup(), "\"");
  }
  absl::StrAppend(&markup, ">", content.markup(), "</", tag, ">");
  return Html::Trusted(std::move(markup));
}

Html Row(std::initializer_list<Html> cells, std::string_view tag = "td") {
  Html row;
  for (const Html& cell : cells) row += Element(tag, cell);
  return Element("tr", row);
}

Html Section(std::string_view title, const Html& rows, std::string_view id) {
  return Element("h2", title) += Element("table", rows, {{"id", id}, {"class", id}});
}

// Draws a bar. Each part is a CSS class and an amount out of `whole`.
Html Bar(double whole, std::initializer_list<std::pair<std::string_view, double>> parts) {
  Html bar;
  for (const auto& [kind, amount] : parts) {
    const std::string width =
        absl::StrFormat("width: %.2f%%", whole > 0 ? 100 * amount / whole : 0);
    bar += Element("i", {}, {{"class", kind}, {"style", width}});
  }
  return Element("div", bar, {{"class", "bar"}});
}

std::string Document(const Html& title, const Html& body, bool refresh) {
  return absl::StrCat(R"(<!doctype html><html lang="en"><meta charset="utf-8">)",
                      R"(<meta name="viewport" content="width=device-width">)",
                      refresh ? R"(<meta http-equiv="refresh" content="3">)" : "",
                      Element("title", title).markup(), "<style>", kStyle, "</style>",
                      Element("h1", title).markup(), body.markup(), "</html>\n");
}

std::string Size(double bytes) {
  const char* const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < std::size(units); ++unit) bytes /= 1024;
  return absl::StrFormat("%.3g %s", bytes, units[unit]);
}

std::string Time(double seconds) {
  if (seconds < 1e-3) return absl::StrFormat("%.1f\u00a0µs", seconds * 1e6);
  return seconds < 1 ? absl::StrFormat("%.1f\u00a0ms", seconds * 1e3)
                     : absl::StrFormat("%.1f\u00a0s", seconds);
}

std::string StateOf(const v1::JobInfo& job) {
  return absl::AsciiStrToLower(v1::JobState_Name(job.state()));
}

bool HasFinished(const v1::JobInfo& job) {
  return job.state() >= v1::SUCCEEDED && job.state() != v1::SUSPENDED;
}

const std::string& DetailOf(const v1::JobInfo& job) {
  return job.has_error() ? job.error().message() : job.waits_for();
}

Html Devices(const Overview& overview) {
  Html rows = Row({"place", "device", "tenants", "outside Weft", "of", "", "health"}, "th");
  for (const v1::DaemonStatus::Device& device : overview.devices) {
    rows += Row({device.place(), device.name(), Size(device.all_tenants_bytes()),
                 Size(device.outside_bytes()), Size(device.total_bytes()),
                 Bar(device.total_bytes(),
                     {{"", device.all_tenants_bytes()}, {"other", device.outside_bytes()}}),
                 device.fault().empty() ? "well" : device.fault()});
  }
  return Section("Devices", rows, "devices");
}

Html Tenants(const Overview& overview) {
  double all_seconds = 0;
  for (const TenantView& view : overview.tenants) all_seconds += view.status.device_seconds();
  Html rows = Row({"tenant", "priority", "weight", "device memory", "host memory", "running",
                   "queued", "device time", ""},
                  "th");
  for (const TenantView& view : overview.tenants) {
    const v1::DaemonStatus::Tenant& tenant = view.status;
    rows += Row({tenant.name(), tenant.priority(), absl::StrCat(tenant.weight()),
                 Size(tenant.device_bytes()), Size(tenant.host_bytes()),
                 absl::StrCat(tenant.running_jobs()), absl::StrCat(tenant.queued_jobs()),
                 Time(tenant.device_seconds()), Bar(all_seconds, {{"", tenant.device_seconds()}})});
  }
  return Section("Tenants", rows, "tenants");
}

Html Jobs(const Overview& overview, bool finished) {
  Html rows = Row(
      {"tenant", "job", "name", "state", "submitted", finished ? "error" : "waits for", ""}, "th");
  for (const v1::JobInfo& job : overview.jobs) {
    if (HasFinished(job) != finished) continue;
    const std::string id = absl::StrCat(job.id());
    const std::string page = job.tenant() == overview.caller
                                 ? "jobs/" + id
                                 : absl::StrCat("tenants/", job.tenant(), "/jobs/", id);
    const Html cancel = Element(
        "form", Element("button", "Cancel"),
        {{"method", "post"}, {"action", absl::StrCat(page, "/cancel/", overview.form_key)}});
    const absl::Time submitted = absl::UnixEpoch() + absl::Seconds(job.submitted());
    rows += Row({job.tenant(), Element("a", id, {{"href", page}}), job.name(), StateOf(job),
                 absl::FormatTime("%F %T UTC", submitted, absl::UTCTimeZone()), DetailOf(job),
                 finished ? Html() : cancel});
  }
  return finished ? Section("Latest jobs", rows, "latest") : Section("Queue", rows, "queue");
}

Html Timeline(const v1::Trace& trace) {
  if (trace.spans().empty()) {
    return Element("h2", "Timeline") +=
           Element("p", "Only the last few jobs that ran with --trace have one.");
  }
  const int shown = std::min(trace.spans_size(), kMaxSpans);
  int64_t end = 0;
  for (int index = 0; index < shown; ++index) end = std::max(end, trace.spans(index).end_ns());
  Html rows = Row({"span", "kind", "place", "took", absl::StrCat("0 to ", Time(end * 1e-9))}, "th");
  for (int index = 0; index < shown; ++index) {
    const v1::Trace::Span& span = trace.spans(index);
    const double took = span.end_ns() - span.begin_ns();
    rows += Row({span.name(), span.kind(), span.place(), Time(took * 1e-9),
                 Bar(end, {{"gap", span.begin_ns()}, {span.critical() ? "critical" : "", took}})});
  }
  return Section("Timeline", rows, "timeline") +=
         Element("p", absl::StrCat("The critical path is orange.",
                                   shown < trace.spans_size() ? " Later spans are left out." : ""));
}

}  // namespace

std::string OverviewPage(const Overview& overview) {
  Html body = Element(
      "p", absl::StrCat("As ", overview.caller, overview.admin ? ", an admin," : "", " sees it.",
                        overview.draining ? " The daemon takes no new jobs." : ""));
  body += Devices(overview);
  body += Tenants(overview);
  body += Jobs(overview, /*finished=*/false);
  body += Jobs(overview, /*finished=*/true);
  return Document("Weft", body, /*refresh=*/true);
}

std::string JobPage(const JobView& job) {
  const v1::JobInfo& info = job.info;
  const v1::JobStats& stats = info.stats();
  Html rows = Row({"name", "state", "tasks", "launches", "copied", ""}, "th");
  rows += Row({info.name(), StateOf(info), absl::StrCat(stats.tasks()),
               absl::StrCat(stats.launches()), Size(stats.bytes_copied()), DetailOf(info)});
  Html body = Element("p", Element("a", "All jobs", {{"href", job.home}}));
  body += Element("table", rows, {{"id", "job"}});
  body += Element("h2", "Graph");
  body += job.graph_svg.empty()
              ? Element("p", "The daemon no longer has it.")
              : Element("div", Html::Trusted(job.graph_svg), {{"class", "graph"}});
  body += Timeline(job.trace);
  return Document(absl::StrCat("Job ", info.id()), body,
                  /*refresh=*/!HasFinished(info));
}

}  // namespace weft::web
