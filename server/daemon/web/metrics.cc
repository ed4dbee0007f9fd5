#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <map>

#include "absl/strings/ascii.h"
#include "server/daemon/web/overview.h"

namespace weft::web {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Families {
 public:
  void Add(const std::string& name, std::string_view help, Labels labels, double value) {
    prometheus::MetricFamily& family = families_[name];
    family.name = name;
    family.help = help;
    family.type =
        name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.label = std::move(labels);
    metric.counter.value = metric.gauge.value = value;
  }

  std::string Text() const {
    std::vector<prometheus::MetricFamily> list;
    for (const auto& [name, family] : families_) list.push_back(family);
    return prometheus::TextSerializer().Serialize(list);
  }

 private:
  std::map<std::string, prometheus::MetricFamily> families_;
};

void AddDevice(const v1::DaemonStatus::Device& device, Families& out) {
  const Labels::value_type place{"place", device.place()};
  out.Add("weft_device_healthy", "1 unless the device is unusable.", {place},
          device.fault().empty());
  out.Add("weft_device_capacity_bytes", "All of the device's memory.", {place},
          device.total_bytes());
  for (const auto& [user, bytes] :
       {std::pair("weft", device.all_tenants_bytes()), {"outside", device.outside_bytes()}}) {
    out.Add("weft_device_memory_bytes", "Memory in use, by tenants or by programs outside Weft.",
            {place, {"user", user}}, bytes);
  }
}

void AddTenant(const TenantView& view, Families& out) {
  const v1::DaemonStatus::Tenant& status = view.status;
  const Labels::value_type tenant{"tenant", status.name()};
  out.Add("weft_device_seconds_total", "Time for which the tenant has had the devices.", {tenant},
          status.device_seconds());
  for (const auto& [kind, bytes] :
       {std::pair("device", status.device_bytes()), {"host", status.host_bytes()}}) {
    out.Add("weft_tenant_memory_bytes", "The tenant's memory.", {tenant, {"kind", kind}}, bytes);
  }
  for (const auto& [state, jobs] :
       {std::pair("queued", status.queued_jobs()), {"running", status.running_jobs()}}) {
    out.Add("weft_jobs", "Unfinished jobs.", {tenant, {"state", state}}, jobs);
  }
  for (int state = v1::SUCCEEDED; state <= v1::INTERRUPTED; ++state) {
    out.Add("weft_jobs_finished_total", "Jobs that have ended.",
            {tenant, {"state", absl::AsciiStrToLower(v1::JobState_Name(state))}},
            view.finished_jobs[state]);
  }
  out.Add("weft_workers_replaced_total", "Workers that died or were ended to stop a job.", {tenant},
          view.workers_replaced);
  out.Add("weft_evicted_bytes_total", "Data taken off devices to make room.", {tenant},
          view.bytes_evicted);
  for (const v1::DaemonStatus::Quota& quota : status.quotas()) {
    const Labels labels = {tenant, {"quota", quota.name()}};
    out.Add("weft_quota_limit", "A quota that is set.", labels, quota.limit());
    out.Add("weft_quota_use", "What is used of it.", labels, quota.use());
  }
}

}  // namespace

std::string MetricsText(const Overview& overview) {
  Families families;
  for (const v1::DaemonStatus::Device& device : overview.devices) AddDevice(device, families);
  for (const TenantView& tenant : overview.tenants) AddTenant(tenant, families);
  return families.Text();
}

}  // namespace weft::web
