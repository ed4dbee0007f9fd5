#include "server/daemon/rpc/stats.h"

#include <algorithm>

namespace weft::api {

uint64_t AtPlace(const std::vector<uint64_t>& bytes, Place place) {
  return Number(place) < bytes.size() ? bytes[Number(place)] : 0;
}

void DescribeTenant(const TenantStats& stats, v1::DaemonStatus::Tenant& tenant) {
  const EngineStatus& engine = stats.engine;
  uint64_t device_bytes = 0;
  uint64_t fullest_device = 0;
  for (size_t place = 1; place < engine.used_bytes.size(); ++place) {
    device_bytes += engine.used_bytes[place];
    fullest_device = std::max(fullest_device, engine.used_bytes[place]);
  }
  tenant.set_name(stats.policy.name);
  tenant.set_weight(stats.policy.weight);
  tenant.set_priority(PriorityName(stats.policy.priority));
  tenant.set_device_seconds(absl::ToDoubleSeconds(engine.device_time));
  tenant.set_device_bytes(device_bytes);
  tenant.set_host_bytes(AtPlace(engine.used_bytes, Place::kHost));
  tenant.set_queued_jobs(engine.queued_jobs);
  tenant.set_running_jobs(engine.running_jobs);

  const auto add = [&](std::string_view name, std::optional<double> limit, auto use) {
    if (!limit) return;
    v1::DaemonStatus::Quota& quota = *tenant.add_quotas();
    quota.set_name(name);
    quota.set_limit(*limit);
    quota.set_use(static_cast<double>(use));
  };
  const auto seconds = [](absl::Duration time) { return absl::ToDoubleSeconds(time); };
  const Quotas& quotas = stats.policy.quotas;
  add("device_memory", quotas.device_memory, fullest_device);
  add("host_memory", quotas.host_memory, tenant.host_bytes());
  add("daemon_memory", quotas.daemon_memory, stats.daemon_bytes);
  add("disk", quotas.disk, stats.disk_bytes);
  add("queued_jobs", quotas.queued_jobs, stats.unfinished_jobs);
  add("handles", quotas.handles, stats.handles);
  add("descriptors", quotas.descriptors, stats.descriptors);
  add("run_time", quotas.run_time.transform(seconds), 0);
  add("compile_time", quotas.compile_time.transform(seconds), 0);
  add("device_time",
      quotas.device_time.transform([&](TimeBudget one) { return seconds(one.time); }),
      stats.seconds_in_period);
  add("request_rate", quotas.request_rate, stats.recent_requests);
}

void DescribeDevice(const MachineStatus::Device& facts, v1::DaemonStatus::Device& device) {
  device.set_all_tenants_bytes(facts.tenant_bytes);
  device.set_outside_bytes(facts.outside_bytes);
  device.set_total_bytes(facts.total_bytes);
  device.set_fault(facts.fault);
}

}  // namespace weft::api
