#include "server/daemon/daemon.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/log.h"
#include "server/daemon/access/tls.h"
#include "server/daemon/machine/machine.h"
#include "server/daemon/rpc/authenticator.h"
#include "server/daemon/rpc/server.h"
#include "server/daemon/rpc/side_sockets.h"
#include "server/daemon/rpc/socket.h"
#include "server/daemon/supervisor.h"
#include "server/daemon/web/site.h"
#include "server/sandbox/sandbox.h"

namespace weft {
namespace {

namespace fs = std::filesystem;
using Command = Supervisor::Command;

constexpr absl::Duration kTick = absl::Seconds(1);
constexpr int kTicksBetweenUsageWrites = 10;
constexpr absl::Duration kStopPoll = absl::Milliseconds(2);
constexpr absl::Duration kFirstGpuPause = absl::Milliseconds(250);
constexpr absl::Duration kLongestGpuPause = absl::Seconds(5);

bool Stops(Command command) { return command == Command::kDrain || command == Command::kStop; }

std::optional<fs::path> PathFromEnvironment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

absl::StatusOr<fs::path> FindProgram(std::string_view name) {
  std::error_code error;
  const fs::path installed =
      fs::read_symlink("/proc/self/exe", error).parent_path().parent_path() / "libexec/weft";
  const fs::path program =
      fs::absolute(PathFromEnvironment("WEFT_PROGRAM_DIR").value_or(installed) / name, error);
  if (access(program.c_str(), X_OK) == 0) return program;
  return absl::NotFoundError(absl::StrCat("can't run ", program.string(),
                                          "; keep Weft's tree whole, or set WEFT_PROGRAM_DIR"));
}

// Creates the cache directory and its `kernels` subdirectory, and returns the former.
absl::StatusOr<fs::path> MakeCacheDirectory(const DaemonFlags& flags) {
  fs::path cache = flags.cache_directory.empty() ? flags.state_directory : flags.cache_directory;
  if (cache.empty()) {
    const std::optional<fs::path> user_cache = PathFromEnvironment("XDG_CACHE_HOME");
    const std::optional<fs::path> home = PathFromEnvironment("HOME");
    if (!user_cache && !home) {
      return absl::InvalidArgumentError("HOME is not set; give --state-dir or --cache-dir");
    }
    cache = (user_cache ? *user_cache : *home / ".cache") / "weft";
  }
  std::error_code error;
  const fs::path directory = fs::absolute(cache, error);
  fs::create_directories(directory / "kernels", error);
  if (!error) return directory;
  return absl::InvalidArgumentError(absl::StrCat("can't make ", (directory / "kernels").string(),
                                                 ": ", error.message(),
                                                 "; give another --cache-dir"));
}

// Returns nullopt without --config.
absl::StatusOr<std::optional<Config>> LoadConfig(const DaemonFlags& flags) {
  if (flags.config.empty()) return std::optional<Config>();
  WEFT_ASSIGN_OR_RETURN(Config config, ReadConfig(flags.config));
  if (config.tls) WEFT_RETURN_IF_ERROR(CheckTlsFiles(*config.tls));
  return std::optional<Config>(std::move(config));
}

absl::StatusOr<api::ServerOptions> ToServerOptions(const DaemonFlags& flags,
                                                   const std::optional<Config>& config) {
  api::ServerOptions options;
  // With a config any user may connect, and the authenticator decides who gets in.
  if (config) options = {config->listen, config->tls, 0666};
  for (const std::string& text : flags.listen) {
    WEFT_ASSIGN_OR_RETURN(const ListenAddress address, ParseListenAddress(text));
    WEFT_RETURN_IF_ERROR(CheckPrivate(address, options.tls.has_value()));
    if (!config || !std::ranges::contains(config->listen, address)) {
      options.addresses.push_back(address);
    }
  }
  if (options.addresses.empty()) {
    WEFT_ASSIGN_OR_RETURN(const fs::path path, api::DefaultSocketPath());
    options.addresses.push_back({.path = path.string()});
  }
  return options;
}

std::string Describe(const TenantPolicy& policy) {
  std::string text = absl::StrCat(policy.name, ": weight=", policy.weight,
                                  " priority=", PriorityName(policy.priority),
                                  " native_code=", policy.native_code ? "true" : "false");
  std::string_view separator = " devices=";
  policy.devices.ForEach([&](Place device) {
    absl::StrAppend(&text, std::exchange(separator, ","), DeviceIndex(device));
  });
  const auto add = [&](std::string_view name, const auto& quota) {
    if (quota) absl::StrAppend(&text, " ", name, "=", *quota);
  };
  const Quotas& quotas = policy.quotas;
  add("device_memory", quotas.device_memory);
  add("host_memory", quotas.host_memory);
  add("daemon_memory", quotas.daemon_memory);
  add("disk", quotas.disk);
  add("queued_jobs", quotas.queued_jobs);
  add("handles", quotas.handles);
  add("descriptors", quotas.descriptors);
  add("run_time", quotas.run_time);
  add("compile_time", quotas.compile_time);
  add("device_time", quotas.device_time);
  add("request_rate", quotas.request_rate);
  return text;
}

void SetUpProcess(const DaemonFlags& flags) {
  umask(0077);  // No other user may open a new socket, even for a moment.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Each slab takes a descriptor, so raise the limit as far as it goes.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  StartLog(flags.log_level);
  // gRPC logs through Abseil.
  absl::InitializeLog();
  absl::SetStderrThreshold(flags.log_level == "debug" ? absl::LogSeverityAtLeast::kInfo
                                                      : absl::LogSeverityAtLeast::kFatal);
}

class Daemon {
 public:
  Daemon(const DaemonFlags& flags, std::optional<Config> config)
      : flags_(flags), config_(std::move(config)), supervisor_(flags.lifeline) {}

  ~Daemon() { StopServing(); }

  absl::Status Start() {
    WEFT_ASSIGN_OR_RETURN(const api::ServerOptions server_options,
                          ToServerOptions(flags_, config_));
    if (!flags_.state_directory.empty()) {
      WEFT_ASSIGN_OR_RETURN(state_, store::StateDirectory::Open(flags_.state_directory));
    }
    WEFT_ASSIGN_OR_RETURN(const fs::path cache, MakeCacheDirectory(flags_));
    WEFT_ASSIGN_OR_RETURN(const fs::path device_manager_program, FindProgram("weft-keeper"));
    WEFT_ASSIGN_OR_RETURN(const fs::path compile_program, FindProgram("weft-compile"));
    WEFT_ASSIGN_OR_RETURN(const fs::path worker_program, FindProgram("weft-worker"));
    sandbox_ = StartSandbox(cache, PrivateFiles());
    WEFT_ASSIGN_OR_RETURN(std::shared_ptr<const Roster> roster, MakeRoster(config_));

    WEFT_ASSIGN_OR_RETURN(
        machine_,
        StartMachine({.device_manager_program = device_manager_program,
                      .worker_program = worker_program,
                      .devices = flags_.devices,
                      .device_memory = flags_.device_memory,
                      .spare_workers = flags_.spare_workers,
                      .idle_worker_life = absl::Seconds(flags_.idle_worker_seconds),
                      .specialising = flags_.specialise == "auto"     ? Specialising::kAuto
                                      : flags_.specialise == "always" ? Specialising::kAlways
                                                                      : Specialising::kNever}));
    authenticator_ = std::make_unique<api::Authenticator>(
        *machine_,
        api::AuthenticatorOptions{
            .compiler = {.program = compile_program,
                         .cache_directory = cache / "kernels",
                         .cuda_architecture = machine_->devices().front().architecture},
            .state = state_.get(),
            .sandbox_fault = std::string(sandbox_.message())},
        std::move(roster));
    WEFT_ASSIGN_OR_RETURN(server_, api::Server::Start(*authenticator_, server_options));
    std::vector<std::string> sockets;
    for (const ListenAddress& address : server_->addresses()) {
      if (address.kind == ListenAddress::Kind::kUnix) sockets.push_back(address.path);
    }
    WEFT_ASSIGN_OR_RETURN(side_sockets_, local::StartSideSockets(*authenticator_, sockets,
                                                                 server_options.socket_mode));
    if (config_ && config_->web) {
      WEFT_ASSIGN_OR_RETURN(site_, web::StartSite(*authenticator_, *config_->web, config_->tls));
    }
    machine_->WatchHealth([this](bool healthy) {
      Log(healthy ? LogLevel::kInfo : LogLevel::kError,
          healthy ? "devices_well" : "device_unusable");
      UpdateHealth(healthy);
    });
    // This comes last because stored jobs start at once, and a later failure would interrupt them.
    authenticator_->OpenStoredTenants();

    if (!sandbox_.ok()) Log(LogLevel::kInfo, "no_sandbox", {{"why", sandbox_.message()}});
    LogWarnings(*authenticator_->roster());
    for (const ListenAddress& address : server_->addresses()) {
      Log(LogLevel::kInfo, "serving",
          {{"address", address.ToText()}, {"devices", DeviceList(machine_->devices())}});
    }
    supervisor_.NotifyReady();
    return absl::OkStatus();
  }

  // Serves, and then shuts down. Returns whether all named data and stored jobs were kept.
  bool Run() {
    Command command = Command::kNone;
    for (uint64_t ticks = 1; !Stops(command); ++ticks) {
      if (command == Command::kReload) Reload();
      authenticator_->DropExpiredTokens();
      if (ticks % kTicksBetweenUsageWrites == 0) authenticator_->FlushUsage();
      UpdateHealth(std::nullopt);  // An admin may have drained the daemon.
      command = supervisor_.Wait(kTick);
    }
    Log(LogLevel::kInfo, "stopping");
    supervisor_.Notify("STOPPING=1");
    authenticator_->Drain();
    UpdateHealth(std::nullopt);
    if (command == Command::kDrain)
      WaitForAll(&api::Tenant::drained, absl::Seconds(flags_.drain_seconds));
    StopServing();
    for (api::Tenant* tenant : authenticator_->tenants())
      tenant->Close(absl::Seconds(flags_.suspend_seconds));
    // Only SIGKILL ends this wait, so that a signal meant to cut the drain short loses no data.
    while (!WaitForAll(&api::Tenant::closed, kTick))
      supervisor_.Notify("EXTEND_TIMEOUT_USEC=10000000");
    Log(LogLevel::kInfo, "stopped");
    return std::ranges::all_of(authenticator_->tenants(), &api::Tenant::kept_all);
  }

 private:
  // Calls Machine::Start, and retries while the GPU is not ready. Returns UNAVAILABLE if time runs
  // out, and CANCELLED if the supervisor asks for a stop first.
  absl::StatusOr<std::unique_ptr<Machine>> StartMachine(const MachineOptions& options) {
    // A private daemon doesn't wait by default, because its user can't see its log until it serves.
    const double patience = flags_.gpu_wait_seconds.value_or(flags_.lifeline >= 0 ? 0 : 60);
    const absl::Time deadline = absl::Now() + absl::Seconds(patience);
    bool reload = false;
    for (absl::Duration pause = kFirstGpuPause;; pause = std::min(2 * pause, kLongestGpuPause)) {
      absl::StatusOr<std::unique_ptr<Machine>> machine = Machine::Start(options);
      const absl::Duration left = deadline - absl::Now();
      if (!absl::IsUnavailable(machine.status()) || left <= absl::ZeroDuration()) {
        // Raising the signal again defers the reload until the daemon is serving.
        if (reload) std::raise(SIGHUP);
        return machine;
      }
      Log(LogLevel::kWarning, "waiting_for_gpu", {{"why", machine.status().message()}});
      const Command command = supervisor_.Wait(std::min(pause, left));
      if (Stops(command)) return absl::CancelledError("stopped while it waited for the GPU");
      reload |= command == Command::kReload;
    }
  }

  std::vector<fs::path> PrivateFiles() const {
    std::vector<fs::path> files;
    if (state_) files.push_back(state_->path());
    if (config_) files.push_back(fs::absolute(flags_.config));
    if (config_ && config_->tls) files.push_back(config_->tls->key);
    return files;
  }

  absl::StatusOr<std::shared_ptr<const Roster>> MakeRoster(
      const std::optional<Config>& config) const {
    auto roster = std::make_shared<const Roster>(config);
    if (sandbox_.ok() || !roster->AllowsSeveralTenants()) return roster;
    return absl::FailedPreconditionError(absl::StrCat(
        "the config allows several tenants, but there is no sandbox to keep them apart: ",
        sandbox_.message()));
  }

  static void LogWarnings(const Roster& roster) {
    for (const std::string& warning : roster.Warnings()) {
      Log(LogLevel::kWarning, "config_warning", {{"warning", warning}});
    }
  }

  absl::Status TryReload() {
    if (!config_) return absl::FailedPreconditionError("the daemon was started without --config");
    WEFT_ASSIGN_OR_RETURN(const std::optional<Config> config, LoadConfig(flags_));
    WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<const Roster> roster, MakeRoster(config));
    // Without a sandbox, one tenant's worker must not meet the next one's.
    for (const api::Tenant* tenant : authenticator_->tenants()) {
      if (!sandbox_.ok() && !roster->OfTenant(tenant->name()).ok()) {
        return absl::FailedPreconditionError("without a sandbox, another tenant needs a restart");
      }
    }
    LogWarnings(*roster);
    if (config->listen != config_->listen || config->tls != config_->tls ||
        config->web != config_->web) {
      Log(LogLevel::kWarning, "config_warning",
          {{"warning", "changes to listen, tls and web need a restart"}});
    }
    authenticator_->Reconfigure(roster);
    return absl::OkStatus();
  }

  void Reload() {
    const absl::Status status = TryReload();
    if (status.ok()) return Log(LogLevel::kInfo, "config_reloaded");
    Log(LogLevel::kError, "config_refused", {{"why", status.message()}});
  }

  void UpdateHealth(std::optional<bool> healthy) {
    const absl::MutexLock lock(health_mutex_);
    healthy_ = healthy.value_or(healthy_);
    server_->SetServing(healthy_ && !authenticator_->draining());
  }

  // Waits until `done` is true of every tenant. Returns false on a timeout or a command to stop.
  bool WaitForAll(bool (api::Tenant::*done)() const, absl::Duration timeout) {
    const absl::Time deadline = absl::Now() + timeout;
    while (!std::ranges::all_of(authenticator_->tenants(), done)) {
      if (Stops(supervisor_.Wait(kStopPoll)) || absl::Now() >= deadline) return false;
    }
    return true;
  }

  // Ends all calls.
  void StopServing() {
    if (machine_) machine_->WatchHealth([](bool) {});
    side_sockets_.reset();
    site_.reset();
    server_.reset();
  }

  const DaemonFlags& flags_;
  const std::optional<Config> config_;  // The config at startup; a reload doesn't change it.
  Supervisor supervisor_;
  absl::Status sandbox_;

  absl::Mutex health_mutex_;
  bool healthy_ ABSL_GUARDED_BY(health_mutex_) = true;

  std::unique_ptr<store::StateDirectory> state_;
  std::unique_ptr<Machine> machine_;
  std::unique_ptr<api::Authenticator> authenticator_;
  std::unique_ptr<api::Server> server_;
  std::shared_ptr<void> site_;
  std::shared_ptr<void> side_sockets_;
};

}  // namespace

absl::StatusOr<Stopped> RunDaemon(const DaemonFlags& flags) {
  if (flags.lifeline >= 0 && fcntl(flags.lifeline, F_SETFD, FD_CLOEXEC) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("--lifeline ", flags.lifeline, ": that descriptor is not open"));
  }
  if (flags.device_memory == 0) {
    return absl::InvalidArgumentError("--device-memory must be over 0, such as 16GiB");
  }
  WEFT_ASSIGN_OR_RETURN(std::optional<Config> config, LoadConfig(flags));
  if (flags.check_config && config) {
    for (const std::string& warning : Roster(config).Warnings()) {
      std::fprintf(stderr, "weftd: warning: %s\n", warning.c_str());
    }
    for (const TenantConfig& tenant : config->tenants) {
      std::printf("%s\n", Describe(tenant.policy).c_str());
    }
    return Stopped::kKeptAll;
  }
  SetUpProcess(flags);
  Daemon daemon(flags, std::move(config));
  WEFT_RETURN_IF_ERROR(daemon.Start());
  return daemon.Run() ? Stopped::kKeptAll : Stopped::kLostSome;
}

}  // namespace weft
