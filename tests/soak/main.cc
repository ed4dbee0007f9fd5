// `./dev soak`; docs/contributors/soak.md says what it shows.
#include <CLI/CLI.hpp>
#include <exception>
#include <fstream>
#include <iostream>
#include <random>

#include "tests/soak/board.h"
#include "tests/soak/clients.h"
#include "tests/soak/trials.h"

namespace weft::test {
namespace {

void AddFlags(CLI::App& app, SoakFlags& flags) {
  app.option_defaults()->always_capture_default()->take_last();
  CLI::Option* races =
      app.add_option("--races", flags.races, "Run so many races, in place of the soak")
          ->check(CLI::PositiveNumber);
  CLI::Option* restarts =
      app.add_option("--restarts", flags.restarts, "Restart so many times, in place of the soak")
          ->check(CLI::PositiveNumber)
          ->excludes(races);
  app.add_option("--minutes", flags.minutes, "How long the soak lasts, after its warm-up")
      ->check(CLI::PositiveNumber)
      ->excludes(races, restarts);
  app.add_option("--clients", flags.clients, "Processes at a time")
      ->check(CLI::Range(kFewestClients, kMostClients))
      ->excludes(races, restarts);
  app.add_option("--tenants", flags.tenants, "Among which the clients are dealt")
      ->check(CLI::Range(2, kMostTenants))
      ->excludes(races);
  app.add_option("--seed", flags.seed, "Decides the programs, though not the timing");
  app.add_option("--devices", flags.devices, "As weftd's, such as cuda:0,cuda:0");
  app.add_option("--device-memory", flags.device_memory,
                 "As weftd's. By default the soak has 12 KiB for each client");
  app.add_option("--cache-dir", flags.cache_directory,
                 "Keep compiled kernels here, for the next run with this seed");
  app.add_flag("--sanitized", flags.sanitized,
               "The programs have a sanitizer, so that their memory says nothing");
}

int Main(int argc, char** argv) {
  SoakFlags flags{.seed = std::random_device()() % 1'000'000};
  std::string json;
  std::string board;
  int client = 0;
  CLI::App app("Stresses a daemon of its own, from the programs in WEFT_PROGRAM_DIR.", "soak");
  AddFlags(app, flags);
  app.add_option("--json", json, "Write the report here too, with every sample");
  // How the soak starts its clients.
  app.add_option("--board", board)->group("");
  app.add_option("--client", client)->group("");
  CLI11_PARSE(app, argc, argv);
  if (!board.empty()) return RunClient(MapBoard(board), client);

  Report report;
  report.figures["seed"] = static_cast<double>(flags.seed);
  try {
    (flags.races > 0 ? Race : flags.restarts > 0 ? Restart : Soak)(flags, report);
  } catch (const std::exception& fault) {
    report.Judge("the run comes to its end", false, fault.what());
  }
  std::cout << report.Text();
  if (!json.empty() && !(std::ofstream(json) << report.Json() << std::flush)) {
    std::cerr << "soak: can't write " << json << "\n";
    return 2;
  }
  return report.Passed() ? 0 : 1;
}

}  // namespace
}  // namespace weft::test

int main(int argc, char** argv) { return weft::test::Main(argc, argv); }
