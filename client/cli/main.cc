#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/version.h"
#include "client/cli/commands.h"
#include "client/cli/print.h"

namespace weft::client {
namespace {

using Names = std::vector<std::string>;

Names CommandsOf(const CLI::App& app) {
  Names names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.push_back(command->get_name());
  return names;
}

Names FlagsOf(const CLI::App& app) {
  Names names;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  return names;
}

std::string Nearest(std::string_view word, const Names& known, std::string_view otherwise) {
  return Suggest(word, std::vector<std::string_view>(known.begin(), known.end()), otherwise);
}

std::string CheckSeconds(const std::string& text) {
  const double seconds = std::strtod(text.c_str(), nullptr);
  return seconds > 0 && seconds <= 1e9 ? "" : "give a number of seconds above 0";
}

std::string CheckJobId(const std::string& text) {
  const bool digits = !text.empty() && text.find_first_not_of("0123456789") == std::string::npos;
  return digits && text[0] != '0' ? "" : Quoted(text) + " isn't a job's id; `weft jobs` lists them";
}

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    app_.fallthrough();
    app_.set_version_flag("--version", std::string(kVersion));
    AddJobFileCommands();
    AddJobCommands();
    AddData();
    AddEvents();
    AddDaemonCommands();
    AddUsage();
    AddDrain();
    AddTokens();
    AddHelps();
    AddCommonFlags(app_);
  }

  int Main(int argc, char** argv) {
    if (argc > 2 && argv[1] == std::string_view("complete")) {
      return Complete({argv + 2, argv + argc - 1}, argv[argc - 1]);
    }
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
    try {
      context->Disconnect();
    } catch (const Error& error) {
      if (code == kDone) return context->Fail(kFailed, error.what());
    }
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
    const Names commands = CommandsOf(*command);
    std::string problem =
        commands.empty() ? error.what() : "expected one of " + absl::StrJoin(commands, ", ");
    std::string advice = "see " + words + " --help";
    if (const Names extra = app_.remaining(/*recurse=*/true); !extra.empty()) {
      if (extra[0].starts_with("--")) {
        const std::string flag = extra[0].substr(0, extra[0].find('='));
        problem = "unknown flag " + Quoted(flag);
        advice = Nearest(flag, FlagsOf(*command), advice);
      } else if (!commands.empty()) {
        advice = Nearest(extra[0], commands, problem);
        problem = "unknown command " + Quoted(extra[0]);
      }
    }
    return words + ": " + problem + "\n  " + advice;
  }

  // Prints what `partial` may become after `before`.
  int Complete(const Names& before, std::string_view partial) {
    const CLI::App* command = &app_;
    const CLI::Option* awaited = nullptr;
    size_t arguments = 0;
    for (const std::string& word : before) {
      if (awaited != nullptr) {
        if (awaited->check_lname("server")) flags_.server = word;
        awaited = nullptr;
      } else if (word.starts_with("--")) {
        awaited = command->get_option_no_throw(word);
        if (awaited != nullptr && awaited->get_expected_min() == 0) awaited = nullptr;
      } else if (std::ranges::contains(CommandsOf(*command), word)) {
        command = command->get_subcommand(word);
      } else {
        ++arguments;
      }
    }
    const std::vector<const CLI::Option*> positional =
        command->get_options([](const CLI::Option* option) { return option->get_positional(); });
    Names candidates = awaited != nullptr              ? ValuesOf(*awaited)
                       : partial.starts_with('-')      ? FlagsOf(*command)
                       : arguments < positional.size() ? ValuesOf(*positional[arguments])
                                                       : CommandsOf(*command);
    for (const std::string& candidate : candidates) {
      if (candidate.starts_with(partial)) Context::Print(OneLine(candidate));
    }
    return kDone;
  }

  // An option's type is either its choices, as in "a|b", or a kind of thing.
  Names ValuesOf(const CLI::Option& option) const {
    const std::string type = option.get_type_name().substr(0, option.get_type_name().find(':'));
    if (type.contains('|')) return absl::StrSplit(type, '|');
    Context context(flags_);
    try {
      return KnownValues(context.Connect(), type);
    } catch (const Error&) {
      return {};
    }
  }

  ExitCode Execute(Context& context) {
    if (flags_.local && !flags_.server.empty()) {
      return context.Fail(kRefused, "--local and --server name two daemons\n  keep one");
    }
    try {
      return command_(context);
    } catch (const Error& error) {
      return context.Fail(error);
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

  CLI::App& AddAction(CLI::App& parent, const char* name, const char* about,
                      std::function<void(Context&)> action) {
    return Add(parent, name, about, [action](Context& context) {
      action(context);
      return kDone;
    });
  }

  CLI::App& AddCall(CLI::App& parent, const char* name, const char* about,
                    std::function<void(const Client&)> call) {
    return AddAction(parent, name, about, [call](Context& context) { call(context.Connect()); });
  }

  // For a command that has nothing else to print.
  void Acknowledge() const {
    if (flags_.json) Context::Print(R"({"state": "succeeded"})");
  }

  static void AddText(CLI::App& app, const char* flag, std::string& value, const char* form,
                      const char* about) {
    app.add_option(flag, value, about)->type_name(form);
  }

  static CLI::Option* AddChoice(CLI::App& app, const char* flag, auto& value, const char* choices,
                                const char* about) {
    return app.add_option(flag, value, about)
        ->type_name(choices)
        ->check([choices](const std::string& text) {
          const Names known = absl::StrSplit(choices, '|');
          return std::ranges::contains(known, text) ? ""
                                                    : "give one of " + absl::StrJoin(known, ", ");
        });
  }

  static void AddSeconds(CLI::App& app, const char* flag, double& value, const char* about) {
    app.add_option(flag, value, about)->type_name("SECONDS")->check(CheckSeconds);
  }

  static void AddRepeated(CLI::App& app, const char* flag, Names& values, const char* form,
                          const char* about) {
    app.add_option(flag, values, about)->type_name(form)->allow_extra_args(false);
  }

  void AllowPrivateDaemon(CLI::App& app) {
    app.preparse_callback([this](size_t) { flags_.may_start_daemon = true; });
    app.add_flag("--local", flags_.local, "Start a private daemon for this command");
    AddText(app, "--devices", flags_.daemon.devices, "LIST",
            "Its devices, such as cuda:0 or cpu,cpu");
    AddText(app, "--device-memory", flags_.daemon.device_memory, "SIZE",
            "What it may use of each: 16GiB");
  }

  void AddJobFileCommands() {
    CLI::App& run = Add(app_, "run", "Run a job file",
                        [this](Context& context) { return RunJob(context, job_); });
    CLI::App& submit = AddAction(app_, "submit", "Start a job that goes on by itself; print its id",
                                 [this](Context& context) { SubmitJob(context, job_); });
    CLI::App& validate = AddAction(app_, "validate", "Check and compile a job file; run nothing",
                                   [this](Context& context) { ValidateJob(context, job_); });
    CLI::App& explain = AddAction(app_, "explain", "Show a job's graph and plan; run nothing",
                                  [this](Context& context) { ExplainJob(context, job_); });
    for (CLI::App* app : {&run, &submit, &validate, &explain}) {
      app->add_option("JOB", job_.job, "A YAML or JSON job file")->type_name("FILE")->required();
      AddRepeated(*app, "--param", job_.parameters, "NAME=VALUE", "Set a parameter or a size");
      AddRepeated(*app, "--data", job_.data_files, "NAME=FILE", "Take data's value from a file");
    }
    AddText(run, "--out", job_.out, "DIR", "Write each output to DIR/NAME.npy");
    AddText(run, "--trace", job_.trace, "FILE", "Write a timeline for Perfetto");
    AddText(submit, "--key", job_.key, "TEXT", "Start nothing if a job had this key already");
    validate.add_flag("--offline", job_.offline, "Read the file only, with no daemon");
    AddChoice(explain, "--format", job_.format, "text|dot|svg",
              "By default text, or as --out ends");
    AddText(explain, "--out", job_.out, "FILE", "Write it to a file");
    for (CLI::App* app : {&run, &submit}) {
      AddText(*app, "--name", job_.name, "TEXT", "For lists and logs; by default the file's name");
      app->add_flag("--atomic", job_.atomic, "Change no stored data unless the job succeeds");
      app->add_flag("--check", job_.check, "Verify, slowly, the accesses that each task declares");
      AddSeconds(*app, "--deadline", job_.deadline_seconds, "Fail after so long");
    }
    for (CLI::App* app : {&run, &submit, &explain}) {
      AddRepeated(*app, "--no-pass", job_.disabled_passes, "NAME", "Switch off one of the passes");
    }
    for (CLI::App* app : {&run, &validate, &explain}) AllowPrivateDaemon(*app);
  }

  void AddJobCommands() {
    CLI::App& jobs = AddCall(app_, "jobs", "List your jobs", [this](const Client& daemon) {
      ListJobs(daemon, tenant_, all_, flags_.json);
    });
    jobs.add_flag("--all", all_,
                  "All that the daemon remembers, not only the last 20 that ended; "
                  "for an admin, every tenant's");
    CLI::App& logs =
        AddCall(app_, "logs", "Show what a job has printed, and its error",
                [this](const Client& daemon) { ShowLog(daemon, tenant_, id_, flags_.json); });
    logs.add_option("ID", id_)->type_name("ID")->required()->check(CheckJobId);
    CLI::App& watch = Add(app_, "watch", "Follow a job to its end, as run does",
                          [this](Context& context) { return WatchJob(context, id_, job_); });
    watch.add_option("ID", id_)->type_name("ID")->required()->check(CheckJobId);
    AddText(watch, "--out", job_.out, "DIR", "Write each output to DIR/NAME.npy");
    AddSeconds(watch, "--reconnect", job_.reconnect_seconds,
               "How long to wait for a daemon that has gone; by default 60");
    const auto add = [&](const char* name, const char* about, auto change) -> CLI::App& {
      CLI::App& app = AddCall(app_, name, about, [this, name, change](const Client& daemon) {
        ChangeJobs([&](uint64_t id) { return std::invoke(change, daemon, id); },
                   /*cancels=*/name == std::string_view("cancel"), ids_, flags_.json);
      });
      app.add_option("ID", ids_)->type_name("ID")->required()->check(CheckJobId);
      return app;
    };
    CLI::App& cancel = add("cancel", "End jobs", [this](const Client& daemon, uint64_t id) {
      return daemon.CancelJobOf(tenant_, id);
    });
    add("suspend", "Park submitted jobs until they are resumed", &Client::Suspend);
    add("resume", "Let suspended jobs go on", &Client::Resume);
    for (CLI::App* app : {&jobs, &logs, &cancel})
      AddText(*app, "--tenant", tenant_, "NAME", "Only an admin may name another's");
  }

  void AddUsage() {
    CLI::App& usage = AddAction(app_, "usage", "Show the device time that tenants have used",
                                [this](Context& context) { ShowUsage(context, usage_); });
    AddText(usage, "--tenant", usage_.tenant, "NAME", "By default yours, or for an admin all");
    AddText(usage, "--since", usage_.since, "DATE",
            "From the start of this day in UTC: 2027-01-31");
    AddText(usage, "--until", usage_.until, "DATE", "Up to the start of this day");
    AddChoice(usage, "--by", usage_.keys, "tenant|day|device|job", "Give each of these its own row")
        ->delimiter(',')
        ->allow_extra_args(false);
    usage.add_flag("--csv", usage_.csv, "Print CSV, with the time in seconds");
  }

  void AddDrain() {
    CLI::App& drain =
        Add(app_, "drain", "Refuse new jobs, and wait for the others", [this](Context& context) {
          if (!undo_) return Drain(context, !no_wait_);
          context.Connect().SetDrained(false);
          Acknowledge();
          return kDone;
        });
    drain.add_flag("--no-wait", no_wait_, "Return at once");
    drain.add_flag("--undo", undo_, "Take new jobs again");
  }

  void AddData() {
    CLI::App& data = *app_.add_subcommand("data", "Keep named data in the daemon");
    data.require_subcommand(1);
    const auto add = [&](const char* name, const char* about, auto call) -> CLI::App& {
      return AddCall(data, name, about,
                     [this, call](const Client& daemon) { call(daemon, data_, flags_.json); });
    };
    CLI::App& put = AddAction(data, "put", "Store an array, in place of any of that name",
                              [this](Context& context) { PutData(context, data_); });
    CLI::App& get = add("get", "Write stored data to a file", GetData);
    AddCall(data, "list", "List the stored data",
            [this](const Client& daemon) { ListData(daemon, flags_.json); });
    CLI::App& save = add("save", "Return once the daemon has its value on disk", SaveData);
    CLI::App& restore = add("restore", "Take it back to its saved value", RestoreData);
    CLI::App& erase = add("delete", "Free stored data", DeleteData);
    for (CLI::App* app : {&put, &get, &save, &restore, &erase}) {
      app->add_option("NAME", data_.name)->type_name("DATA")->required();
    }
    put.add_option("FILE", data_.file, "An .npy, .npz, .safetensors, CSV or dense .mtx file")
        ->type_name("FILE")
        ->required();
    get.add_option("FILE", data_.file, "An .npy file")->type_name("FILE")->required();
    AddText(put, "--dtype", data_.dtype, "TYPE",
            "bf16, the struct that the file's records are, or for a text file any type");
    AddText(put, "--key", data_.key, "NAME", "Which array of an .npz or .safetensors file");
    put.add_option("--tile", data_.tile, "The extents of a tile, such as 256,256")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  void AddEvents() {
    CLI::App& signal =
        AddCall(app_, "signal", "Add one to a named event", [this](const Client& daemon) {
          daemon.Signal(word_);
          Acknowledge();
        });
    CLI::App& await =
        AddCall(app_, "await", "Wait for a signal, and take it", [this](const Client& daemon) {
          const std::chrono::duration<double> deadline(job_.deadline_seconds);
          if (!daemon.Await(word_, deadline.count() > 0 ? std::optional(deadline) : std::nullopt)) {
            throw Error(Error::Code::kDeadlineExceeded, "the deadline passed");
          }
          Acknowledge();
        });
    for (CLI::App* app : {&signal, &await}) app->add_option("EVENT", word_)->required();
    AddSeconds(await, "--deadline", job_.deadline_seconds, "Fail after so long");
  }

  void AddDaemonCommands() {
    AddCall(app_, "status", "Show the daemon's devices, tenants and quotas",
            [this](const Client& daemon) { ShowStatus(daemon, flags_.json); });
    CLI::App& top =
        AddAction(app_, "top", "Show, live, who uses the devices",
                  [this](Context& context) { ShowTop(context, interval_seconds_, count_); });
    AddSeconds(top, "--interval", interval_seconds_, "Between screens; by default 1");
    top.add_option("--count", count_, "Stop after so many")
        ->type_name("N")
        ->check([](const std::string& text) {
          return std::strtol(text.c_str(), nullptr, 10) > 0 ? "" : "give a number above 0";
        });
    AllowPrivateDaemon(Add(app_, "doctor", "Find what is wrong, and say how to mend it", Doctor));
  }

  void AddTokens() {
    CLI::App& token = *app_.add_subcommand("token", "Make and revoke tokens");
    token.require_subcommand(1);
    CLI::App& create = AddAction(token, "create", "Make a token, and print its secret",
                                 [this](Context& context) { CreateToken(context, token_); });
    CLI::App& list =
        AddCall(token, "list", "List the tokens, without their secrets",
                [this](const Client& daemon) { ListTokens(daemon, token_, flags_.json); });
    CLI::App& revoke = AddCall(token, "revoke", "End a token, and the calls that use it",
                               [this](const Client& daemon) {
                                 daemon.RevokeToken(token_.id);
                                 Acknowledge();
                               });
    for (CLI::App* app : {&create, &list}) {
      AddText(*app, "TENANT,--tenant", token_.tenant, "NAME", "Only an admin may name another's");
    }
    AddText(create, "--note", token_.note, "TEXT", "What it is for");
    AddText(create, "--expires", token_.lifetime, "TIME", "Such as 12h or 30d; by default never");
    revoke.add_option("ID", token_.id)->type_name("TOKEN")->required();
  }

  void AddHelps() {
    AddAction(app_, "schema", "Print the JSON Schema of job files", [](Context& context) {
      const std::string_view schema = JobFile::Schema();
      Context::Print(context.json() ? OneLine(schema) : schema.substr(0, schema.size() - 1));
    });
    CLI::App& completion = AddAction(
        app_, "completion", "Print a script that completes commands", [this](Context& context) {
          const std::string script(CompletionScript(word_));
          Context::Print(context.json() ? R"({"script": )" + JsonString(script) + "}" : script);
        });
    AddChoice(completion, "SHELL", word_, "bash|zsh|fish", "")->required();
  }

  CLI::App app_{"Runs task graphs on a machine's GPUs, through weftd.", "weft"};
  std::function<ExitCode(Context&)> command_;
  Context::Flags flags_;
  JobFlags job_;
  DataFlags data_;
  TokenFlags token_;
  UsageFlags usage_;
  std::string tenant_;
  std::string word_;
  uint64_t id_ = 0;
  std::vector<uint64_t> ids_;
  bool all_ = false;
  bool no_wait_ = false;
  bool undo_ = false;
  double interval_seconds_ = 1;
  int count_ = 0;
};

}  // namespace
}  // namespace weft::client

int main(int argc, char** argv) {
  // Without this call, all of gRPC's notes on its connections would go to stderr.
  absl::InitializeLog();
  return weft::client::CommandLine().Main(argc, argv);
}
