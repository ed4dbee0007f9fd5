#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/print.h"

namespace weft::client {
namespace {

void PrintJson(const v1::DaemonStatus& status) {
  std::vector<std::string> devices;
  for (const v1::DaemonStatus::Device& device : status.devices()) {
    devices.push_back(absl::StrFormat(
        R"({"place": %s, "backend": %s, "name": %s, "memory_bytes": %d, "used_bytes": %d})",
        JsonString(device.place()), JsonString(device.backend()), JsonString(device.name()),
        device.memory_bytes(), device.used_bytes()));
  }
  Context::Print(absl::StrFormat(
      R"({"version": %s, "devices": [%s], "host_used_bytes": %d, "sessions": %d, "data": %d, )"
      R"("graphs": %d, "queued_jobs": %d, "running_jobs": %d, "workers_replaced": %d})",
      JsonString(status.version()), absl::StrJoin(devices, ", "), status.host_used_bytes(),
      status.sessions(), status.data(), status.graphs(), status.queued_jobs(),
      status.running_jobs(), status.workers_replaced()));
}

void PrintReadable(const v1::DaemonStatus& status) {
  const auto row = [](std::string_view label, const std::string& text) {
    Context::Print(absl::StrFormat("%-10s%s", label, text));
  };
  row("weftd", status.version());
  for (const v1::DaemonStatus::Device& device : status.devices()) {
    row(device.place(),
        absl::StrFormat("%s (%s), %s used of %s", device.name(), device.backend(),
                        ReadableBytes(device.used_bytes()), ReadableBytes(device.memory_bytes())));
  }
  row("host", ReadableBytes(status.host_used_bytes()) + " used");
  row("jobs",
      absl::StrFormat("%d running, %d queued", status.running_jobs(), status.queued_jobs()));
  row("data", std::to_string(status.data()));
  row("graphs", std::to_string(status.graphs()));
  row("sessions", std::to_string(status.sessions()));
  row("workers", absl::StrFormat("%d replaced", status.workers_replaced()));
}

}  // namespace

absl::Status ShowStatus(Connection& connection, bool json) {
  const absl::StatusOr<v1::DaemonStatus> status = connection.GetStatus();
  if (status.ok()) (json ? PrintJson : PrintReadable)(*status);
  return status.status();
}

}  // namespace weft::client
