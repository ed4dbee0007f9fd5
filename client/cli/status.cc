// `weft status` and `weft top`.
#include <unistd.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "client/cli/print.h"

namespace weft::client {
namespace {

using Device = DaemonStatus::Device;
using Tenant = DaemonStatus::Tenant;
using Shares = std::map<std::string, double>;  // Of one device's time, by tenant.

std::string Describe(const Device& device) {
  std::string text =
      absl::StrFormat("%s (%s), %s used of %s", device.name, device.backend,
                      ReadableBytes(device.used_bytes), ReadableBytes(device.memory_bytes));
  if (device.all_tenants_bytes > device.used_bytes) {
    absl::StrAppend(&text, ", ", ReadableBytes(device.all_tenants_bytes), " by all tenants");
  }
  if (device.backend == "cuda") {
    absl::StrAppend(&text, ", ", ReadableBytes(device.outside_bytes), " outside Weft");
  }
  if (!device.fault.empty()) absl::StrAppend(&text, "; UNUSABLE: ", device.fault);
  return text;
}

std::string Amount(std::string_view quota, double amount) {
  if (quota.ends_with("memory") || quota == "disk") {
    return ReadableBytes(static_cast<uint64_t>(amount));
  }
  return quota.ends_with("time") ? ReadableSeconds(amount) : absl::StrFormat("%.10g", amount);
}

Table TenantTable(const DaemonStatus& status) {
  Table table = {
      {"TENANT", "WEIGHT", "PRIORITY", "RUNNING", "QUEUED", "DEVICE", "HOST", "DEVICE TIME"}};
  for (const Tenant& tenant : status.tenants) {
    table.push_back({tenant.name, absl::StrCat(tenant.weight), tenant.priority,
                     absl::StrCat(tenant.running_jobs), absl::StrCat(tenant.queued_jobs),
                     ReadableBytes(tenant.device_bytes), ReadableBytes(tenant.host_bytes),
                     ReadableSeconds(tenant.device_seconds)});
  }
  return table;
}

std::string Readable(const DaemonStatus& status) {
  Table facts = {
      {"weftd", absl::StrCat(status.version, status.draining ? ", draining" : "")},
      {"tenant", absl::StrCat(status.tenant, status.admin ? " (admin)" : "")},
      {"sandbox", status.sandbox_fault.empty()
                      ? "on"
                      : "OFF: " + absl::StrReplaceAll(status.sandbox_fault, {{"\n  ", "; "}})},
      {"state", status.keeps_state ? "kept on disk" : "lost when weftd stops"}};
  for (const Device& device : status.devices) facts.push_back({device.place, Describe(device)});
  uint64_t host_bytes = 0;
  uint64_t running = 0;
  uint64_t queued = 0;
  for (const Tenant& tenant : status.tenants) {
    host_bytes += tenant.host_bytes;
    running += tenant.running_jobs;
    queued += tenant.queued_jobs;
  }
  const std::string_view whose = status.tenants.size() > 1 ? " of yours" : "";
  facts.insert(facts.end(),
               {{"host", ReadableBytes(host_bytes) + " used"},
                {"jobs", absl::StrCat(running, " running, ", queued, " queued")},
                {"data", absl::StrCat(status.data, whose)},
                {"graphs", absl::StrCat(status.graphs, whose)},
                {"sessions", absl::StrCat(status.sessions, whose)},
                {"workers", absl::StrCat(status.workers_replaced, whose, " replaced")}});

  Table quotas = {{"TENANT", "QUOTA", "USE", "LIMIT"}};
  for (const Tenant& tenant : status.tenants) {
    for (const DaemonStatus::Quota& quota : tenant.quotas) {
      quotas.push_back({tenant.name, quota.name, Amount(quota.name, quota.use),
                        Amount(quota.name, quota.limit)});
    }
  }
  std::string text = Aligned(facts);
  for (const Table& table : {TenantTable(status), quotas}) {
    if (table.size() > 1) absl::StrAppend(&text, "\n\n", Aligned(table));
  }
  return text;
}

Shares SharesBetween(const DaemonStatus& before, const DaemonStatus& after,
                     absl::Duration elapsed) {
  Shares earlier;
  for (const Tenant& tenant : before.tenants) earlier[tenant.name] = tenant.device_seconds;
  Shares shares;
  for (const Tenant& tenant : after.tenants) {
    shares[tenant.name] = std::max(0.0, tenant.device_seconds - earlier[tenant.name]) /
                          absl::ToDoubleSeconds(elapsed);
  }
  return shares;
}

std::string TopScreen(DaemonStatus status, const Shares& shares) {
  Table devices;
  for (const Device& device : status.devices) {
    const double full =
        static_cast<double>(device.all_tenants_bytes) / std::max<uint64_t>(device.memory_bytes, 1);
    devices.push_back({device.place, Bar(full), Describe(device)});
  }
  std::ranges::stable_sort(status.tenants, std::greater(),
                           [&](const Tenant& tenant) { return shares.at(tenant.name); });
  Table tenants = TenantTable(status);
  tenants[0].emplace_back("BUSY");
  for (size_t index = 0; index < status.tenants.size(); ++index) {
    const double share = shares.at(status.tenants[index].name);
    tenants[index + 1].push_back(absl::StrFormat("%s %3.0f%%", Bar(share), 100 * share));
  }
  return absl::StrCat(Aligned(devices), "\n\n", Aligned(tenants), "\n");
}

std::string TopJson(const DaemonStatus& status, const Shares& shares) {
  std::string line = R"({"busy": {)";
  std::string_view separator;
  for (const auto& [tenant, share] : shares) {
    absl::StrAppend(&line, std::exchange(separator, ", "), JsonString(tenant), ": ", share);
  }
  return absl::StrCat(line, R"(}, "status": )", status.json, "}");
}

}  // namespace

void ShowStatus(const Client& daemon, bool json) {
  const DaemonStatus status = daemon.Status();
  Context::Print(json ? status.json : Readable(status));
}

void ShowTop(Context& context, double interval_seconds, int count) {
  const Client daemon = context.Connect();
  const std::string clear_screen = isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[J" : "";
  try {
    DaemonStatus before = daemon.Status();
    absl::Time then = absl::Now();
    for (int shown = 0; count == 0 || shown < count; ++shown) {
      // A share needs two samples, but the first screen shouldn't keep anybody waiting.
      if (!context.Sleep(absl::Seconds(std::min(interval_seconds, shown == 0 ? 0.25 : 1e9)))) break;
      DaemonStatus after = daemon.Status();
      const absl::Time now = absl::Now();
      const Shares shares = SharesBetween(before, after, now - std::exchange(then, now));
      if (!Context::Print(context.json() ? TopJson(after, shares)
                                         : clear_screen + TopScreen(after, shares))) {
        break;
      }
      before = std::move(after);
    }
  } catch (const Error&) {
    if (!context.cancelled()) throw;
  }
}

}  // namespace weft::client
