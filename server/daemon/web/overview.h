// What the status pages and the metrics show to one caller, and the functions that render it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/v1/weft.pb.h"

namespace weft::web {

struct TenantView {
  v1::DaemonStatus::Tenant status;
  uint64_t workers_replaced = 0;
  uint64_t bytes_evicted = 0;
  std::array<uint64_t, v1::JobState_ARRAYSIZE> finished_jobs{};
};

struct Overview {
  std::string caller;
  bool admin = false;
  bool draining = false;
  std::vector<v1::DaemonStatus::Device> devices;
  std::vector<TenantView> tenants;  // All tenants for an admin, and otherwise the caller's.
  std::vector<v1::JobInfo> jobs;    // Those tenants' first unfinished and latest finished jobs.
  std::string form_key;             // A form's address must end with it.
};

struct JobView {
  v1::JobInfo info;
  std::string home;       // The way back to the overview.
  std::string graph_svg;  // Empty once the graph is gone.
  v1::Trace trace;
};

// Renders the metrics in Prometheus's text format.
std::string MetricsText(const Overview& overview);

// Each returns a whole HTML document, with no scripts and no external resources.
std::string OverviewPage(const Overview& overview);
std::string JobPage(const JobView& job);

}  // namespace weft::web
