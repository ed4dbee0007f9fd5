// Follows a job, for `weft run` and `weft watch`.
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/commands.h"
#include "client/cli/progress.h"

namespace weft::client {
namespace {

std::string Describe(const Client& daemon, uint64_t id) {
  if (id == 0) return "sending and compiling";
  try {
    const JobInfo job = daemon.FindJob(id);
    return absl::StrCat("job ", id, " ", ToText(job.state), job.waits_for.empty() ? "" : ": ",
                        job.waits_for);
  } catch (const Error&) {
    return absl::StrCat("job ", id);
  }
}

// A new job sets `id` when it is accepted.
JobResult Listen(Context& context, std::atomic<uint64_t>& id, const JobCall& call) {
  const Client daemon = context.Connect();
  Progress progress([&] { return Describe(daemon, id); });
  const bool json = context.json();
  bool heard = true;
  const auto print = [&](std::string_view line) {
    if (!heard || Context::Print(line)) return;
    heard = false;
    context.Cancel();
  };
  JobListener listener = {.sending = progress.Meter()};
  // Ctrl-C cancels only a job that this command has started.
  if (id == 0) listener.accepted = [&](uint64_t accepted) { context.SetJob(id = accepted); };
  listener.emitted = [&](const std::string& name, const Value& value) {
    print(json
              ? absl::StrCat(R"({"emit": )", JsonString(name), R"(, "value": )", ToJson(value), "}")
              : "emit " + ToText(name, value));
  };
  listener.printed = [&](std::string_view text) {
    print(json ? absl::StrCat(R"({"printed": )", JsonString(text), "}")
               : absl::StripSuffix(text, "\n"));
  };
  listener.lost_daemon = [] { Context::Note("the daemon has gone; waiting for it"); };
  return call(daemon, listener);
}

ExitCode Report(Context& context, const JobFlags& flags, const JobResult& job) {
  if (!flags.trace.empty()) {
    std::ofstream file(flags.trace);
    WriteTrace(job.trace, file);
    file.close();
    if (!file && !job.info.error) {
      return context.Fail(
          kFailed, absl::StrCat("--trace: can't write ", flags.trace, ": ", std::strerror(errno)));
    }
  }
  if (job.info.error) {
    return context.Fail(job.info.state == JobInfo::State::kRefused ? kRefused : kFailed,
                        job.info.error->what());
  }
  const bool json = context.json();
  std::string text = json ? R"({"state": "succeeded", "outputs": {)" : "";
  std::string_view separator;
  for (const auto& [name, value] : job.outputs) {
    if (!flags.out.empty()) {
      // The name comes from the daemon, so check that it doesn't lead out of the directory.
      if (name.contains('/')) return context.Fail(kFailed, Quoted(name) + " can't name a file");
      WriteNpy(std::filesystem::path(flags.out) / (name + ".npy"), value);
    }
    text += std::exchange(separator, json ? ", " : "\n");
    text += json ? absl::StrCat(JsonString(name), ": ", ToJson(value)) : ToText(name, value);
  }
  if (json) absl::StrAppend(&text, R"(}, "stats": )", job.info.stats_json, "}");
  if (text.empty() || Context::Print(text)) return kDone;
  return context.Fail(kFailed, absl::StrCat("can't print the outputs: ", std::strerror(errno)));
}

}  // namespace

void CheckDestinations(const JobFlags& flags) {
  if (!flags.out.empty()) {
    std::error_code error;
    std::filesystem::create_directories(flags.out, error);
    if (error || access(flags.out.c_str(), W_OK | X_OK) != 0) {
      Refuse(absl::StrCat("--out: can't write in ", flags.out, ": ",
                          error ? error.message() : std::strerror(errno)));
    }
  }
  if (!flags.trace.empty() && !std::ofstream(flags.trace, std::ios::app)) {
    Refuse(absl::StrCat("--trace: can't write ", flags.trace, ": ", std::strerror(errno)));
  }
}

ExitCode FollowJob(Context& context, const JobFlags& flags, uint64_t id, const JobCall& call) {
  std::atomic<uint64_t> known_id = id;
  try {
    return Report(context, flags, Listen(context, known_id, call));
  } catch (const Error& error) {
    using enum Error::Code;
    if (known_id == 0 || error.code == kUnavailable || error.code == kCancelled ||
        error.code == kUnauthenticated) {
      throw;
    }
    return context.Fail(kFailed, error.what());  // Not a refusal, since the job may have run.
  }
}

}  // namespace weft::client
