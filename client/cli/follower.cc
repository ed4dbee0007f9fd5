#include "client/cli/follower.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/progress.h"

namespace weft::client {

Follower::Follower(Context& context, const JobFlags& flags) : context_(context), flags_(flags) {
  if (!flags_.out.empty()) {
    std::error_code error;
    std::filesystem::create_directories(flags_.out, error);
    if (error || access(flags_.out.c_str(), W_OK | X_OK) != 0) {
      Refuse(absl::StrCat("--out: can't write in ", flags_.out, ": ",
                          error ? error.message() : std::strerror(errno)));
    }
  }
  if (!flags_.trace.empty() && !std::ofstream(flags_.trace, std::ios::app)) {
    Refuse(absl::StrCat("--trace: can't write ", flags_.trace, ": ", std::strerror(errno)));
  }
}

ExitCode Follower::Follow(uint64_t id, const Call& follow) {
  id_ = id;
  try {
    return Report(Listen(follow));
  } catch (const Error& error) {
    using enum Error::Code;
    if (id_ == 0 || error.code == kUnavailable || error.code == kCancelled ||
        error.code == kUnauthenticated) {
      throw;
    }
    return context_.Fail(kFailed, error.what());  // Not a refusal, since the job may have run.
  }
}

JobResult Follower::Listen(const Call& follow) {
  const Client daemon = context_.Connect();
  Progress progress([&] { return Describe(daemon); });
  const bool json = context_.json();
  JobListener listener = {.sending = progress.Meter()};
  // Ctrl-C cancels only a job that this command has started.
  if (id_ == 0) listener.accepted = [this](uint64_t id) { context_.SetJob(id_ = id); };
  listener.emitted = [&](const std::string& name, const Value& value) {
    Print(json
              ? absl::StrCat(R"({"emit": )", JsonString(name), R"(, "value": )", ToJson(value), "}")
              : "emit " + ToText(name, value));
  };
  listener.printed = [&](std::string_view text) {
    Print(json ? absl::StrCat(R"({"printed": )", JsonString(text), "}")
               : absl::StripSuffix(text, "\n"));
  };
  listener.lost_daemon = [] { Context::Note("the daemon has gone; waiting for it"); };
  return follow(daemon, listener);
}

std::string Follower::Describe(const Client& daemon) const {
  const uint64_t id = id_;
  if (id == 0) return "sending and compiling";
  try {
    const JobInfo job = daemon.FindJob(id);
    return absl::StrCat("job ", id, " ", ToText(job.state), job.waits_for.empty() ? "" : ": ",
                        job.waits_for);
  } catch (const Error&) {
    return absl::StrCat("job ", id);
  }
}

void Follower::Print(std::string_view line) {
  if (!heard_ || Context::Print(line)) return;
  heard_ = false;
  context_.Cancel();
}

ExitCode Follower::Report(const JobResult& job) {
  if (!flags_.trace.empty()) {
    std::ofstream file(flags_.trace);
    WriteTrace(job.trace, file);
    file.close();
    if (!file && !job.info.error) {
      return context_.Fail(
          kFailed, absl::StrCat("--trace: can't write ", flags_.trace, ": ", std::strerror(errno)));
    }
  }
  if (job.info.error) {
    return context_.Fail(job.info.state == JobInfo::State::kRefused ? kRefused : kFailed,
                         job.info.error->what());
  }
  const bool json = context_.json();
  std::string text = json ? R"({"state": "succeeded", "outputs": {)" : "";
  std::string_view separator;
  for (const auto& [name, value] : job.outputs) {
    if (!flags_.out.empty()) {
      // The name comes from the daemon, so check that it doesn't lead out of the directory.
      if (name.contains('/')) return context_.Fail(kFailed, Quoted(name) + " can't name a file");
      WriteNpy(std::filesystem::path(flags_.out) / (name + ".npy"), value);
    }
    text += std::exchange(separator, json ? ", " : "\n");
    text += json ? absl::StrCat(JsonString(name), ": ", ToJson(value)) : ToText(name, value);
  }
  if (json) absl::StrAppend(&text, R"(}, "stats": )", job.info.stats_json, "}");
  if (text.empty() || Context::Print(text)) return kDone;
  return context_.Fail(kFailed, absl::StrCat("can't print the outputs: ", std::strerror(errno)));
}

}  // namespace weft::client
