// weftd: the daemon.

#include <openssl/crypto.h>
#include <sysexits.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/version.h"
#include "server/daemon/daemon.h"

namespace weft {
namespace {

constexpr int kLostExitCode = 1;
constexpr int kRefusedExitCode = 2;
// The same start may succeed later, so a supervisor should try again.
constexpr int kTransientExitCode = EX_TEMPFAIL;

void AddFlags(CLI::App& app, DaemonFlags& flags) {
  // The last value wins, so that a container's arguments can override those of its image.
  app.option_defaults()->take_last();
  app.set_version_flag("--version", std::string(kVersion));
  app.add_option("--listen", flags.listen,
                 "unix:PATH, HOST:PORT, plain:HOST:PORT or health:HOST:PORT, beside those of the "
                 "config; may be repeated. By default $XDG_RUNTIME_DIR/weft.sock, else "
                 "/tmp/weft-UID/weft.sock")
      ->type_name("ADDRESS")
      ->take_all()
      ->allow_extra_args(false);
  CLI::Option* config =
      app.add_option("--config", flags.config,
                     "Tenants, admins, quotas and TLS; read again on SIGHUP. Without it the daemon "
                     "serves only its own user")
          ->type_name("FILE");
  app.add_flag("--check-config", flags.check_config, "Check the config, list its tenants, and exit")
      ->needs(config);
  app.add_option(
         "--devices", flags.devices,
         "cuda for every GPU and never the CPU, or a list such as cuda:0,cuda:1 or cpu,cpu. "
         "By default every GPU, else cpu")
      ->type_name("LIST");
  app.add_option("--gpu-wait-seconds", flags.gpu_wait_seconds,
                 "How long to try again at the start while the GPU is not ready. By default 60, "
                 "and 0 with --lifeline")
      ->check(CLI::NonNegativeNumber)
      ->option_text("S");
  app.add_option("--device-memory", flags.device_memory,
                 "What Weft may use of each device, such as 16GiB. By default most of what is free")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
      ->option_text("SIZE");
  app.add_option("--state-dir", flags.state_directory,
                 "Where tokens, saved data, named graphs and detached jobs are kept. Without it "
                 "they last as long as the daemon")
      ->type_name("DIR");
  app.add_option("--cache-dir", flags.cache_directory,
                 "Where compiled kernels are kept; daemons may share it. By default the state "
                 "directory, else $XDG_CACHE_HOME/weft, else ~/.cache/weft")
      ->type_name("DIR");
  app.add_option("--spare-workers", flags.spare_workers, "How many to keep warm. By default 1")
      ->check(CLI::Range(0, 64))
      ->option_text("N");
  app.add_option(
         "--specialise", flags.specialise,
         "When jobs get kernels of their own: auto, always or never. By default auto, which "
         "is on GPUs, for jobs that run again")
      ->check(CLI::IsMember({"auto", "always", "never"}))
      ->envname("WEFT_SPECIALISE")
      ->option_text("WHEN");
  app.add_option("--idle-worker-seconds", flags.idle_worker_seconds,
                 "When an idle tenant's worker is ended. By default 300")
      ->check(CLI::PositiveNumber)
      ->option_text("S");
  app.add_option("--drain-seconds", flags.drain_seconds,
                 "How long running jobs may go on after SIGTERM. By default 30")
      ->check(CLI::NonNegativeNumber)
      ->option_text("S");
  app.add_option("--suspend-seconds", flags.suspend_seconds,
                 "How long a stop then waits for detached jobs to be suspended. By default 20")
      ->check(CLI::NonNegativeNumber)
      ->option_text("S");
  app.add_option("--log-level", flags.log_level, "What to log on stderr. By default info")
      ->check(CLI::IsMember({"debug", "info", "warn", "error", "off"}));
  app.add_option("--lifeline", flags.lifeline,
                 "For a private daemon: a socket that gets a byte once it serves, and whose end "
                 "stops it")
      ->check(CLI::NonNegativeNumber)
      ->option_text("FD");
}

int Refuse(std::string_view why, int exit_code = kRefusedExitCode) {
  const std::string line = absl::StrReplaceAll(why, {{"\n  ", "; "}});
  std::fprintf(stderr, "weftd: %s\n", line.c_str());
  return exit_code;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  // OpenSSL's cleanup at exit would race with the threads that gRPC leaves running.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  weft::DaemonFlags flags;
  CLI::App app("Weft's daemon: it owns this machine's GPUs, and runs task graphs for its clients.",
               "weftd");
  weft::AddFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    return weft::Refuse(absl::StrCat(error.what(), "; see weftd --help"));
  }
  const absl::StatusOr<weft::Stopped> stopped = weft::RunDaemon(flags);
  if (stopped.ok() && *stopped == weft::Stopped::kLostSome) {
    return weft::Refuse(
        "the stop could not keep all named data and detached jobs; the log says which",
        weft::kLostExitCode);
  }
  const absl::Status& status = stopped.status();
  if (absl::IsUnavailable(status)) return weft::Refuse(status.message(), weft::kTransientExitCode);
  return status.ok() || absl::IsCancelled(status) ? 0 : weft::Refuse(status.message());
}
