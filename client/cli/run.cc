#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/print.h"
#include "client/formats/npy.h"
#include "client/jobfile/job_file.h"

namespace weft::client {
namespace {

absl::Status ReadAssignments(std::string_view flag, std::string_view form,
                             const std::vector<std::string>& words,
                             std::map<std::string, std::string>& values) {
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals == word.npos || equals == 0 || equals + 1 == word.size()) {
      return absl::InvalidArgumentError(
          absl::StrCat(flag, " takes ", form, ", not ", Quoted(word)));
    }
    values[word.substr(0, equals)] = word.substr(equals + 1);
  }
  return absl::OkStatus();
}

// Connects only if the file needs the daemon. `session` then holds its large values.
absl::StatusOr<v1::Graph> Load(Context& context, const RunFlags& flags,
                               std::unique_ptr<Session>& session) {
  LoadOptions options;
  absl::Status status =
      ReadAssignments("--param", "NAME=VALUE", flags.parameters, options.parameters);
  status.Update(ReadAssignments("--data", "NAME=FILE", flags.data_files, options.data_files));
  if (!status.ok()) return status;
  options.inspect = [&](const std::string& name) -> absl::StatusOr<v1::DataInfo> {
    const absl::StatusOr<Connection*> connection = context.Connect();
    if (!connection.ok()) return connection.status();
    return (*connection)->InspectData(ByName(name));
  };
  options.upload = [&](const Array& value) -> absl::StatusOr<v1::DataInfo> {
    const absl::StatusOr<Connection*> connection = context.Connect();
    if (!connection.ok()) return connection.status();
    if (session == nullptr) {
      absl::StatusOr<std::unique_ptr<Session>> opened = (*connection)->OpenSession();
      if (!opened.ok()) return opened.status();
      session = *std::move(opened);
    }
    v1::DeclareDataRequest create;
    create.set_session_id(session->id());
    *create.mutable_layout() = value.layout;
    return (*connection)->Upload(create, value.bytes);
  };
  return LoadJobFile(flags.job, options);
}

absl::Status PrepareDirectory(const std::string& directory) {
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (!error && access(directory.c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("--out: can't write in ", directory, ": ",
                                                 error ? error.message() : std::strerror(errno)));
}

bool PrintEmit(const Emit& emit, bool json) {
  return Context::Print(json ? absl::StrCat(R"({"emit": )", JsonString(emit.name), R"(, "value": )",
                                            JsonValue(emit.value), "}")
                             : "emit " + Readable(emit.name, emit.value));
}

std::string JsonStats(const v1::JobStats& stats) {
  const google::protobuf::Descriptor& type = *stats.GetDescriptor();
  std::vector<std::string> fields;
  for (int index = 0; index < type.field_count(); ++index) {
    const google::protobuf::FieldDescriptor* field = type.field(index);
    if (field->type() != field->TYPE_UINT64) continue;
    fields.push_back(absl::StrCat(JsonString(field->name()), ": ",
                                  stats.GetReflection()->GetUInt64(stats, field)));
  }
  return absl::StrCat("{", absl::StrJoin(fields, ", "), "}");
}

ExitCode Report(Context& context, const RunFlags& flags, const v1::Graph& graph,
                const JobResult& job) {
  std::string text = context.json() ? R"({"state": "succeeded", "outputs": {)" : "";
  std::string_view separator;
  for (const std::string& name : graph.outputs()) {
    const auto output = job.outputs.find(name);
    if (output == job.outputs.end()) {
      return context.Fail(kFailed, "the daemon sent no value for " + Quoted(name));
    }
    if (!flags.out.empty()) {
      const absl::Status status =
          WriteNpy({std::filesystem::path(flags.out) / (name + ".npy")}, output->second);
      if (!status.ok()) return context.Fail(kFailed, status.message());
    }
    text += std::exchange(separator, context.json() ? ", " : "\n");
    if (context.json()) absl::StrAppend(&text, JsonString(name), ": ");
    text += context.json() ? JsonValue(output->second) : Readable(name, output->second);
  }
  if (context.json()) absl::StrAppend(&text, R"(}, "stats": )", JsonStats(job.stats), "}");
  if (text.empty() || Context::Print(text)) return kDone;
  return context.Fail(kFailed, absl::StrCat("can't print the outputs: ", std::strerror(errno)));
}

}  // namespace

ExitCode RunJob(Context& context, const RunFlags& flags) {
  std::unique_ptr<Session> session;
  absl::StatusOr<v1::Graph> graph = Load(context, flags, session);
  if (!graph.ok()) return context.Fail(graph.status());
  if (!flags.out.empty()) {
    if (const absl::Status status = PrepareDirectory(flags.out); !status.ok()) {
      return context.Fail(status);
    }
  }
  const absl::StatusOr<Connection*> connection = context.Connect();
  if (!connection.ok()) return context.Fail(connection.status());

  v1::SubmitRequest request;
  *request.mutable_graph() = *std::move(graph);
  v1::RunOptions& options = *request.mutable_options();
  options.set_check(flags.check);
  options.set_deadline_seconds(flags.deadline_seconds);
  for (const std::string& pass : flags.disabled_passes) options.add_disabled_passes(pass);

  JobGatherer gatherer;
  JobResult& job = gatherer.result();
  bool finished = false;
  bool heard = true;
  const absl::Status status = (*connection)->Submit(request, [&](const v1::JobEvent& event) {
    if (event.has_accepted()) context.SetJob(event.job_id());
    finished = gatherer.Add(event);
    for (const Emit& emit : std::exchange(job.emits, {})) {
      if (heard && !PrintEmit(emit, context.json())) {
        heard = false;
        context.Cancel();
      }
    }
  });

  if (!finished && status.ok()) return context.Fail(kFailed, "the daemon never ended the job");
  if (!finished) {
    const bool broke = job.id != 0 && !absl::IsUnavailable(status) && !absl::IsCancelled(status);
    return broke ? context.Fail(kFailed, status.message()) : context.Fail(status);
  }
  if (job.state == v1::SUCCEEDED) return Report(context, flags, request.graph(), job);
  return context.Fail(job.state == v1::REFUSED ? kRefused : kFailed,
                      job.status.message().empty() ? "cancelled" : job.status.message());
}

}  // namespace weft::client
