#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/log/initialize.h"
#include "client/cli/commands.h"

namespace weft::client {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    app_.fallthrough();
    AddRun();
    AddData();
    AddCall(app_, "status", "Show the daemon's devices, memory and jobs",
            [this](Connection& daemon) { return ShowStatus(daemon, flags_.json); });
    AddEvents();
    AddCommonFlags(app_);
  }

  int Main(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      flags_.json = std::ranges::contains(std::span(argv, argc), std::string_view("--json"));
      return Context(flags_).Fail(kRefused, Explain(error));
    }
    static absl::NoDestructor<Context> context(flags_);
    context->CancelOnSignals();
    const ExitCode code = Execute(*context);
    context->Disconnect();
    return code;
  }

 private:
  std::string Explain(const CLI::ParseError& error) const {
    const CLI::App* command = &app_;
    std::string words = "weft";
    while (!command->get_subcommands().empty()) {
      command = command->get_subcommands().front();
      words += " " + command->get_name();
    }
    std::string choices;
    for (const CLI::App* choice : command->get_subcommands(nullptr)) {
      choices += (choices.empty() ? "" : ", ") + choice->get_name();
    }
    const std::string problem = choices.empty() ? error.what() : "expected one of " + choices;
    return words + ": " + problem + "\n  see " + words + " --help";
  }

  ExitCode Execute(Context& context) {
    if (flags_.local && !flags_.server.empty()) {
      return context.Fail(kRefused, "--local and --server name two daemons\n  keep one");
    }
    try {
      return command_(context);
    } catch (const std::bad_alloc&) {
      return context.Fail(kRefused, "weft has too little memory for these values");
    }
  }

  void AddCommonFlags(CLI::App& command) {
    command.add_option("--server", flags_.server, "unix:PATH or HOST:PORT; else WEFT_SERVER")
        ->type_name("ADDRESS");
    command.add_flag("--json", flags_.json, "Print JSON Lines");
  }

  CLI::App& Add(CLI::App& parent, const char* name, const char* about,
                std::function<ExitCode(Context&)> command) {
    CLI::App& app = *parent.add_subcommand(name, about);
    app.callback([this, command] { command_ = command; });
    AddCommonFlags(app);
    return app;
  }

  CLI::App& AddCall(CLI::App& parent, const char* name, const char* about,
                    std::function<absl::Status(Connection&)> call) {
    return Add(parent, name, about, [call](Context& context) {
      const absl::StatusOr<Connection*> daemon = context.Connect();
      return context.Finish(daemon.ok() ? call(**daemon) : daemon.status());
    });
  }

  static void AddRepeated(CLI::App& app, const char* flag, std::vector<std::string>& values,
                          const char* form, const char* about) {
    app.add_option(flag, values, about)->type_name(form)->allow_extra_args(false);
  }

  void AddDeadline(CLI::App& app) {
    const auto check = [](const std::string& text) {
      const double seconds = std::strtod(text.c_str(), nullptr);
      return seconds > 0 && seconds <= 1e9 ? "" : "give a number of seconds above 0";
    };
    app.add_option("--deadline", run_.deadline_seconds, "Fail after so long")
        ->type_name("SECONDS")
        ->check(check);
  }

  void AddRun() {
    CLI::App& run = Add(app_, "run", "Run a job file",
                        [this](Context& context) { return RunJob(context, run_); });
    run.preparse_callback([this](size_t) { flags_.may_start_daemon = true; });
    run.add_option("JOB", run_.job, "A YAML or JSON job file")->required();
    AddRepeated(run, "--param", run_.parameters, "NAME=VALUE", "Set a parameter or a size");
    AddRepeated(run, "--data", run_.data_files, "NAME=FILE", "Take data's value from a file");
    run.add_option("--out", run_.out, "Write each output to DIR/NAME.npy")->type_name("DIR");
    run.add_flag("--check", run_.check, "Verify, slowly, the accesses that each task declares");
    AddRepeated(run, "--no-pass", run_.disabled_passes, "NAME", "Switch off one of the passes");
    AddDeadline(run);
    run.add_flag("--local", flags_.local, "Start a private daemon for this run");
    run.add_option("--devices", flags_.daemon.devices, "Its devices, such as cuda:0 or cpu,cpu")
        ->type_name("LIST");
    run.add_option("--device-memory", flags_.daemon.device_memory, "What it may use of each: 16GiB")
        ->type_name("SIZE");
  }

  void AddData() {
    CLI::App& data = *app_.add_subcommand("data", "Keep named data in the daemon");
    data.require_subcommand(1);
    CLI::App& put = Add(data, "put", "Store an array, in place of any of that name",
                        [this](Context& context) { return PutData(context, data_); });
    CLI::App& get = AddCall(data, "get", "Write stored data to a file",
                            [this](Connection& daemon) { return GetData(daemon, data_); });
    AddCall(data, "list", "List the stored data",
            [this](Connection& daemon) { return ListData(daemon, flags_.json); });
    CLI::App& erase = AddCall(data, "delete", "Free stored data", [this](Connection& daemon) {
      return daemon.FreeData(ByName(data_.name));
    });
    for (CLI::App* app : {&put, &get, &erase}) app->add_option("NAME", data_.name)->required();
    for (CLI::App* app : {&put, &get}) app->add_option("FILE", data_.file, "FILE.npy")->required();
    put.add_option("--dtype", data_.dtype, "bf16, or the struct that the file's records are");
    put.add_option("--tile", data_.tile, "The extents of a tile, such as 256,256")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  void AddEvents() {
    CLI::App& signal = AddCall(app_, "signal", "Add one to a named event",
                               [this](Connection& daemon) { return daemon.Signal(event_); });
    CLI::App& await =
        AddCall(app_, "await", "Wait for a signal, and take it", [this](Connection& daemon) {
          const double seconds = run_.deadline_seconds;
          return daemon.Await(event_,
                              seconds > 0 ? absl::Seconds(seconds) : absl::InfiniteDuration());
        });
    for (CLI::App* app : {&signal, &await}) app->add_option("EVENT", event_)->required();
    AddDeadline(await);
  }

  CLI::App app_{"Runs task graphs on a machine's GPUs, through weftd.", "weft"};
  std::function<ExitCode(Context&)> command_;
  Context::Flags flags_;
  RunFlags run_;
  DataFlags data_;
  std::string event_;
};

}  // namespace
}  // namespace weft::client

int main(int argc, char** argv) {
  // Until this, gRPC's notes on its connections all go to stderr.
  absl::InitializeLog();
  return weft::client::CommandLine().Main(argc, argv);
}
