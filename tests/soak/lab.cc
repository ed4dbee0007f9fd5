#include "tests/soak/lab.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <fstream>
#include <future>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tests/support/fixture.h"

namespace weft::test {
namespace {

// The daemon remembers so many of a tenant's jobs.
constexpr int kJobsInHistory = 10'000;
// A tenant's cached plans keep some slabs open at each place.
constexpr int kSlabsAtRest = 3;

std::string TenantName(size_t tenant) { return absl::StrCat("tenant", tenant); }

void FillHistory(client::Connection& connection) {
  constexpr int kAtOnce = 200;
  const std::unique_ptr<client::Session> session = Must(connection.OpenSession());
  const uint64_t graph = Must(connection.RegisterGraph(v1::Graph(), session->id())).id();
  const std::unique_ptr<client::RunStream> stream = connection.OpenRunStream();
  for (int sent = 0; sent < kJobsInHistory; sent += kAtOnce) {
    for (int count = 0; count < kAtOnce; ++count) stream->Send(graph);
    for (int count = 0; count < kAtOnce; ++count) Must(Must(stream->ReceiveJob()).status);
  }
  Must(stream->Finish());
}

// By all processes on all GPUs, as the driver sees it. 0 if it doesn't say.
double UsedGpuMib() {
  std::istringstream lines(Program("/usr/bin/env", {"nvidia-smi", "--query-gpu=memory.used",
                                                    "--format=csv,noheader,nounits"})
                               .Wait()
                               .out);
  double total = 0;
  for (double mib = 0; lines >> mib;) total += mib;
  return total;
}

std::string ArrayFiles(const std::filesystem::path& state) {
  std::string names;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(state / "tenants")) {
    if (entry.path().parent_path().filename() == "data")
      absl::StrAppend(&names, entry.path().lexically_relative(state).string(), " ");
  }
  return names;
}

}  // namespace

Lab::Lab(const SoakFlags& flags, const std::vector<std::string>& tenants, bool keeps_state)
    : sanitized_(flags.sanitized), directory_(Must(client::TempDirectory::Create())) {
  const std::filesystem::path config = directory() / "weft.yaml";
  {
    std::ofstream file(config);
    file << "admins: {users: [" << getuid() << "]}\nunlisted_users: refuse\n"
         << "defaults: {native_code: true}\ntenants:\n";
    for (size_t tenant = 0; tenant < tenants.size(); ++tenant)
      file << "  " << TenantName(tenant) << ": {" << tenants[tenant] << "}\n";
  }
  using std::filesystem::perms;
  std::filesystem::permissions(config, perms::owner_read | perms::owner_write);
  const std::string cache =
      flags.cache_directory.empty() ? (directory() / "cache").string() : flags.cache_directory;
  options_ = {.devices = flags.devices,
              .device_memory = flags.device_memory,
              .state_dir = keeps_state ? (directory() / "state").string() : "",
              .flags = {"--config", config, "--cache-dir", cache}};
  // Each restart would warn of the data that the kill has failed.
  if (flags.restarts > 0) options_.flags.insert(options_.flags.end(), {"--log-level", "error"});
  daemon_ = Must(client::LocalDaemon::Start(options_));

  client::Connection admin(address());
  for (size_t tenant = 0; tenant < tenants.size(); ++tenant) {
    v1::CreateTokenRequest request;
    request.set_tenant(TenantName(tenant));
    tokens_.push_back(Must(admin.CreateToken(request)).secret());
  }
  Connect();
}

void Lab::Connect() {
  for (const std::string& token : tokens_)
    connections_.emplace_back(address(), client::Credentials{.token = token});
  const v1::DaemonStatus status = Must(connection(0).GetStatus());
  devices_ = status.devices_size();
  on_cuda_ = status.devices(0).backend() == "cuda";
  device_manager_ = status.keeper_pid();
}

int Lab::AwaitExit() {
  siginfo_t end = {};
  if (!Eventually([&] {
        waitid(P_PID, daemon_->pid(), &end, WEXITED | WNOHANG | WNOWAIT);
        return end.si_pid != 0;
      })) {
    kill(daemon_->pid(), SIGKILL);
    throw std::runtime_error("weftd hangs as it stops");
  }
  return end.si_code == CLD_EXITED ? end.si_status : 128 + end.si_status;
}

void Lab::StartAgain() {
  connections_.clear();
  daemon_->Stop().IgnoreError();
  daemon_ = Must(client::LocalDaemon::Start(options_));
  Connect();
}

void Lab::WarmUp(absl::FunctionRef<void(int tenant)> first) {
  const absl::Time began = absl::Now();
  std::atomic<int> next = 0;
  std::vector<std::future<void>> threads;
  while (threads.size() < std::max(1U, std::thread::hardware_concurrency() / 2)) {
    threads.push_back(std::async(std::launch::async, [&] {
      for (int tenant = next++; tenant < std::ssize(tokens_); tenant = next++) first(tenant);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  std::cerr << "compiled in " << absl::Trunc(absl::Now() - began, absl::Seconds(1)) << "\n";
  // One by one, since a GPU is slow to change between workers.
  for (client::Connection& connection : connections_) FillHistory(connection);
  std::cerr << "warm in " << absl::Trunc(absl::Now() - began, absl::Seconds(1)) << "\n";
  descriptors_at_rest_ = UseOf(daemon_->pid()).descriptors;
}

void Lab::Sample(std::span<const int> spared) {
  const ProcessUse daemon = UseOf(daemon_->pid());
  const ProcessUse device_manager = UseOf(device_manager_);
  gauges_.Add("weftd's count of descriptors", daemon.descriptors, /*slack=*/8);
  gauges_.Add("weftd's count of threads", daemon.threads, /*slack=*/4);
  gauges_.Add("the device manager's count of descriptors", device_manager.descriptors, /*slack=*/4);
  if (on_cuda_) gauges_.Add("the GPU's memory (MiB)", UsedGpuMib(), /*slack=*/128);
  CheckBudgets(Must(connections_[samples_++ % connections_.size()].GetStatus()));
  if (sanitized_) return;
  gauges_.Add("weftd's memory (MiB)", daemon.private_mib, /*slack=*/4);
  gauges_.Add("weftd's shared memory (MiB)", daemon.shared_mib, /*slack=*/16);
  gauges_.Add("weftd's count of mappings", daemon.mappings, /*slack=*/16);
  gauges_.Add("the device manager's memory (MiB)", device_manager.private_mib, /*slack=*/2);
  if (spared.empty()) return;
  double workers_mib = 0;
  for (const int tenant : spared)
    workers_mib += UseOf(Must(connection(tenant).GetStatus()).worker_pid()).private_mib;
  gauges_.Add("the spared workers' memory (MiB)", workers_mib, /*slack=*/8);
}

std::string Lab::DescribeUnfinishedJobs() {
  std::string text;
  for (size_t tenant = 0; tenant < connections_.size(); ++tenant) {
    const std::string jobs = test::DescribeUnfinishedJobs(connections_[tenant]);
    if (!jobs.empty()) absl::StrAppend(&text, "\n", TenantName(tenant), ":", jobs);
  }
  return text;
}

std::string Lab::Leftovers() {
  std::string text;
  for (size_t tenant = 0; tenant < connections_.size(); ++tenant) {
    const v1::DaemonStatus status = Must(connections_[tenant].GetStatus());
    const auto note = [&](uint64_t count, std::string_view what) {
      if (count > 0) absl::StrAppend(&text, TenantName(tenant), " has ", count, " ", what, "; ");
    };
    note(status.sessions(), "sessions");
    note(status.graphs(), "graphs");
    note(status.data(), "data");
    note(status.queued_jobs() + status.running_jobs(), "unfinished jobs");
  }
  return text;
}

void Lab::Close(std::span<const WorkerKills> kills, Report& report) {
  uint64_t deaths = 0;
  uint64_t killed = 0;
  for (size_t tenant = 0; tenant < connections_.size(); ++tenant) {
    client::Connection& connection = connections_[tenant];
    // The saved value of failed data outlasts it, and is listed after it has gone.
    for (const bool saved_values : {false, true}) {
      for (const v1::DataInfo& data : Must(connection.ListData())) {
        if (!data.name().empty() && data.name().ends_with("@saved") == saved_values)
          Must(connection.FreeData(client::ById(data.id())));
      }
    }
    deaths += Must(connection.GetStatus()).workers_replaced();
    killed += kills[tenant].begun;
  }
  report.figures["workers killed"] = static_cast<double>(killed);
  report.Judge("only the workers that were killed die", deaths == killed,
               absl::StrCat(deaths, " died"));
  report.Judge("the device manager lives",
               Must(connection(0).GetStatus()).keeper_pid() == device_manager_);

  std::string left;
  const bool clean = Eventually([&] { return (left = Leftovers()).empty(); });
  report.Judge("clients leave no session, graph, data or job behind", clean, left);
  if (!options_.state_dir.empty()) {
    report.Judge("no array's file is left behind",
                 Eventually([&] { return (left = ArrayFiles(options_.state_dir)).empty(); }), left);
  }
  const double limit =
      descriptors_at_rest_ + static_cast<double>(tokens_.size() * (devices_ + 1) * kSlabsAtRest);
  double descriptors = 0;
  const bool closed =
      Eventually([&] { return (descriptors = UseOf(daemon_->pid()).descriptors) <= limit; });
  report.Judge("clients leave no descriptors behind", closed,
               absl::StrCat(descriptors_at_rest_, " before, ", descriptors, " after; at most ",
                            limit, " may pass"));
  gauges_.Judge(report);
  JudgeExit(report);
}

// A sanitizer that has found anything, a leak included, changes the exit code.
void Lab::JudgeExit(Report& report) {
  connections_.clear();
  kill(daemon_->pid(), SIGTERM);
  const int code = AwaitExit();
  report.Judge("weftd ends cleanly", code == 0, absl::StrCat("exit code ", code));
}

}  // namespace weft::test
