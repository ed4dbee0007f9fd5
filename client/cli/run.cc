// The commands that take a job file.
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/commands.h"
#include "client/cli/progress.h"

namespace weft::client {
namespace {

std::map<std::string, std::string> Assignments(std::string_view flag, std::string_view form,
                                               const std::vector<std::string>& words) {
  std::map<std::string, std::string> values;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals == word.npos || equals == 0 || equals + 1 == word.size()) {
      Refuse(absl::StrCat(flag, " takes ", form, ", not ", Quoted(word)));
    }
    values[word.substr(0, equals)] = word.substr(equals + 1);
  }
  return values;
}

// Connects only if the file needs the daemon.
JobFile Read(Context& context, const JobFlags& flags) {
  JobFileOptions options = {.parameters = Assignments("--param", "NAME=VALUE", flags.parameters),
                            .data_files = Assignments("--data", "NAME=FILE", flags.data_files)};
  if (!flags.offline) {
    options.stored = [&](const std::string& name) {
      return context.Connect().Inspect(name).layout;
    };
  }
  return JobFile::Read(flags.job, options);
}

JobOptions OptionsOf(const JobFlags& flags) {
  return {.name = flags.name,
          .deadline = std::chrono::duration<double>(flags.deadline_seconds),
          .atomic = flags.atomic,
          .check = flags.check,
          .trace = !flags.trace.empty(),
          .disabled_passes = flags.disabled_passes,
          .key = flags.key};
}

std::pair<PlanFormat, std::string> FormatOf(const JobFlags& flags) {
  const std::string extension = std::filesystem::path(flags.out).extension();
  const std::string name = absl::AsciiStrToLower(
      flags.format.empty() ? absl::StripPrefix(extension, ".") : flags.format);
  if (name == "dot") return {PlanFormat::kDot, name};
  if (name == "svg") return {PlanFormat::kSvg, name};
  return {PlanFormat::kText, "text"};
}

}  // namespace

ExitCode RunJob(Context& context, const JobFlags& flags) {
  JobFile file = Read(context, flags);
  CheckDestinations(flags);
  return FollowJob(context, flags, 0, [&](const Client& daemon, const JobListener& listener) {
    return daemon.Run(std::move(file), OptionsOf(flags), listener);
  });
}

void SubmitJob(Context& context, const JobFlags& flags) {
  JobFile file = Read(context, flags);
  const Client daemon = context.Connect();
  const Progress progress("compiling");
  const uint64_t id = daemon.Submit(std::move(file), OptionsOf(flags));
  Context::Print(context.json() ? absl::StrCat(R"({"state": "submitted", "id": )", id, "}")
                                : absl::StrCat(id));
}

void ValidateJob(Context& context, const JobFlags& flags) {
  JobFile file = Read(context, flags);
  if (!flags.offline) {
    const Client daemon = context.Connect();
    const Progress progress("compiling");
    // Unlike registering, explaining also finds what is refused only at a run: a missing parameter,
    // stored data with no value, a task too large for its device.
    daemon.Explain(std::move(file));
  }
  Context::Print(context.json()
                     ? absl::StrCat(R"({"state": "valid", "file": )", JsonString(flags.job),
                                    R"(, "compiled": )", flags.offline ? "false" : "true", "}")
                     : absl::StrCat(flags.job, flags.offline ? " is well formed" : " is valid"));
}

void ExplainJob(Context& context, const JobFlags& flags) {
  JobFile file = Read(context, flags);
  const Client daemon = context.Connect();
  const auto [format, format_name] = FormatOf(flags);
  const Progress progress("compiling");
  const std::string text = daemon.Explain(std::move(file), OptionsOf(flags), format);
  if (!flags.out.empty() && !(std::ofstream(flags.out) << text << std::flush)) {
    Refuse(absl::StrCat(flags.out, ": can't write it: ", std::strerror(errno)));
  }
  if (context.json()) {
    Context::Print(
        absl::StrCat(R"({"format": ")", format_name, R"(", "text": )", JsonString(text), "}"));
  } else if (flags.out.empty()) {
    Context::Print(absl::StripSuffix(text, "\n"));
  }
}

}  // namespace weft::client
