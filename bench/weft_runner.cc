#include "bench/weft_runner.h"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/unknown_field_set.h>
#include <google/protobuf/wire_format_lite.h>

#include <array>
#include <filesystem>
#include <iostream>
#include <optional>
#include <sstream>
#include <string_view>
#include <thread>

#include "absl/strings/str_cat.h"
#include "base/subprocess.h"
#include "bench/kernel_source.h"
#include "core/graph/error.h"

namespace weft::bench {
namespace {

// A tile for each of the values' arrays, if there are several.
absl::StatusOr<v1::DataHandle> Upload(client::Connection& connection,
                                      const client::Session& session, const Values& values) {
  v1::DeclareDataRequest create;
  create.set_session_id(session.id());
  *create.mutable_layout() = client::MakeLayout(v1::U32, {std::ssize(values)});
  if (values.size() > kElements) create.mutable_layout()->add_tile(kElements);
  WEFT_ASSIGN_OR_RETURN(const v1::DataInfo info,
                        connection.Upload(create, client::BytesOf(values)));
  return client::ById(info.id());
}

void Pass(const char* name, v1::Operand::Access access, std::optional<int> tile,
          v1::Kernel& kernel) {
  v1::Operand& operand = *kernel.add_arguments()->mutable_operand();
  operand.set_access(access);
  operand.mutable_data()->set_name(name);
  if (tile) operand.mutable_data()->add_tile(*tile);
}

// A kernel's fields in front of its tiles, and those behind them.
std::array<std::string, 2> PartsOf(const Problem& problem, int kind) {
  v1::Kernel front;
  front.set_name(kind == Task::kForced ? "forced"
                 : kind == Task::kBusy ? "busy"
                                       : absl::StrCat("cell<", kind, ">"));
  front.add_grid(1);
  front.add_block(kElements);
  v1::Kernel back;
  if (kind == Task::kForced) {
    Pass("input", v1::Operand::READ, std::nullopt, back);
    back.add_arguments()->set_parameter("gain");
  } else if (kind == Task::kBusy) {
    for (const int64_t number : {int64_t{kBusyFactor}, int64_t{problem.rounds}}) {
      v1::Argument::Value& value = *back.add_arguments()->mutable_value();
      value.set_dtype(v1::U32);
      value.mutable_value()->set_integer(number);
    }
  }
  return {front.SerializeAsString(), back.SerializeAsString()};
}

// Appends a field whose message is the merge of these parts.
void AppendField(int number, std::initializer_list<std::string_view> parts, std::string& wire) {
  using google::protobuf::internal::WireFormatLite;
  size_t bytes = 0;
  for (const std::string_view part : parts) bytes += part.size();
  uint8_t header[16];
  const uint8_t* const end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
      bytes,
      WireFormatLite::WriteTagToArray(number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED, header));
  wire.append(reinterpret_cast<const char*>(header), end - header);
  for (const std::string_view part : parts) wire += part;
}

// As the Python client does, it serialises each operand once and joins the bytes for each task.
void AppendTasks(const Problem& problem, std::string& graph) {
  const auto passed = [&](v1::Operand::Access access) {
    std::vector<std::string> tiles;
    v1::Kernel part;
    Pass("a", access, 0, part);
    for (int tile = 0; tile < problem.arrays(); ++tile) {
      part.mutable_arguments(0)->mutable_operand()->mutable_data()->set_tile(0, tile);
      tiles.push_back(part.SerializeAsString());
    }
    return tiles;
  };
  const std::vector<std::string> read = passed(v1::Operand::READ);
  const std::vector<std::string> written = passed(v1::Operand::WRITE);
  std::array<std::array<std::string, 2>, Task::kBusy + 1> kernels;
  for (int kind = 0; kind < std::ssize(kernels); ++kind) kernels[kind] = PartsOf(problem, kind);
  std::string message;
  for (const Task& task : problem.Tasks()) {
    const auto& [front, back] = kernels[task.kernel];
    message.clear();
    AppendField(
        v1::Task::kKernelFieldNumber,
        {front, read[task.left], read[task.middle], read[task.right], written[task.out], back},
        message);
    AppendField(v1::Graph::kTasksFieldNumber, {message}, graph);
  }
}

// The request has its graph only on the wire.
v1::RegisterGraphRequest MakeGraph(const Problem& problem, const client::Session& session,
                                   const v1::DataHandle& arrays, bool with_output) {
  v1::Graph graph;
  if (with_output) graph.add_outputs("a");
  std::string& source = *graph.add_modules()->mutable_source();
  for (const EmbeddedFile& file : KernelSource()) source += file.content;
  v1::Data& data = *graph.add_data();
  data.set_name("a");
  *data.mutable_stored() = arrays;
  if (problem.changing != 0) {
    v1::Data& input = *graph.add_data();
    input.set_name("input");
    *input.mutable_layout() = client::MakeLayout(v1::U32, {kElements});
    v1::Parameter& gain = *graph.add_parameters();
    gain.set_name("gain");
    gain.set_dtype(v1::U32);
  }
  v1::RegisterGraphRequest request;
  request.set_session_id(session.id());
  std::string wire = graph.SerializeAsString();
  AppendTasks(problem, wire);
  request.mutable_unknown_fields()->AddLengthDelimited(v1::RegisterGraphRequest::kGraphFieldNumber,
                                                       std::move(wire));
  return request;
}

absl::Status AwaitJobs(client::RunStream& stream, int jobs, bool& tuning) {
  for (int i = 0; i < jobs; ++i) {
    WEFT_ASSIGN_OR_RETURN(const client::JobResult job, stream.ReceiveJob());
    WEFT_RETURN_IF_ERROR(job.status);
    tuning = job.stats.tuning();
  }
  return absl::OkStatus();
}

absl::Status RunPipelined(client::RunStream& stream, v1::RunRequest request,
                          std::span<const v1::DataHandle> inputs, int first, int end,
                          bool& tuning) {
  constexpr int kRequestsAWrite = 16;
  const std::jthread sender([&] {
    for (int run = first; run < end; ++run) {
      if (!inputs.empty()) {
        (*request.mutable_options()->mutable_parameters())["gain"].set_integer(run);
        (*request.mutable_options()->mutable_bindings())["input"] = inputs[run % kInputs];
      }
      const bool more = (run - first) % kRequestsAWrite != 0 && run != end - 1;
      if (!stream.Send(request, more)) return;
    }
  });
  const absl::Status status = AwaitJobs(stream, end - first, tuning);
  if (!status.ok()) stream.Cancel();
  return status;
}

}  // namespace

absl::StatusOr<double> TimeWeft(client::Connection& connection, const Problem& problem,
                                const std::vector<std::string>& disabled_passes) {
  WEFT_ASSIGN_OR_RETURN(const auto session, connection.OpenSession());
  WEFT_ASSIGN_OR_RETURN(const v1::DataHandle arrays,
                        Upload(connection, *session, InitialValues(problem)));
  std::vector<v1::DataHandle> inputs(problem.changing != 0 ? kInputs : 0);
  for (int number = 0; number < std::ssize(inputs); ++number) {
    WEFT_ASSIGN_OR_RETURN(inputs[number], Upload(connection, *session, InputValues(number)));
  }
  WEFT_ASSIGN_OR_RETURN(
      const v1::GraphInfo graph,
      connection.RegisterGraph(MakeGraph(problem, *session, arrays, /*with_output=*/false)));
  v1::RunRequest request;
  request.set_graph_id(graph.id());
  request.mutable_options()->mutable_disabled_passes()->Assign(disabled_passes.begin(),
                                                               disabled_passes.end());

  const auto stream = connection.OpenRunStream();
  absl::Status status;
  bool tuning = false;
  const auto run = [&](int first, int end) {
    if (status.ok()) status = RunPipelined(*stream, request, inputs, first, end, tuning);
    tuning &= status.ok();
  };
  const auto download = [&] {
    const absl::StatusOr<client::Array> array = connection.Download(arrays);
    status.Update(array.status());
    return array.ok() ? array->As<uint32_t>() : Values();
  };
  const std::optional<double> microseconds = Measure(problem, run, download, tuning);
  WEFT_RETURN_IF_ERROR(status);
  WEFT_RETURN_IF_ERROR(stream->Finish());
  if (!microseconds) return absl::DataLossError("the answer is wrong");
  return *microseconds;
}

absl::StatusOr<std::vector<double>> TimeNewGraphs(client::Connection& connection, Problem problem,
                                                  int count, absl::FunctionRef<void()> after_each) {
  WEFT_ASSIGN_OR_RETURN(const auto session, connection.OpenSession());
  WEFT_ASSIGN_OR_RETURN(const v1::DataHandle arrays,
                        Upload(connection, *session, InitialValues(problem)));
  Values result;
  const auto run = [&](const Problem& graph) -> absl::Status {
    v1::RegisterGraphRequest request;
    const double listing =
        MicrosecondsOf([&] { request = MakeGraph(graph, *session, arrays, /*with_output=*/true); });
    absl::StatusOr<v1::GraphInfo> info;
    const double registering = MicrosecondsOf([&] { info = connection.RegisterGraph(request); });
    WEFT_RETURN_IF_ERROR(info.status());
    absl::StatusOr<client::JobResult> job;
    const double running = MicrosecondsOf([&] { job = connection.Run(info->id()); });
    WEFT_RETURN_IF_ERROR(job.ok() ? job->status : job.status());
    result = job->outputs.at("a").As<uint32_t>();
    std::cerr << absl::StrCat(graph.Text(), " listed in ", listing, " µs, registered in ",
                              registering, ", run in ", running, "\n");
    return absl::OkStatus();
  };

  // The steps of all the graphs together are one longer stencil, whose answer is checked.
  Problem so_far = {problem.width, /*steps=*/2};
  WEFT_RETURN_IF_ERROR(run(so_far));
  std::vector<double> times;
  for (; std::ssize(times) < count; ++problem.first) {
    absl::Status status;
    times.push_back(MicrosecondsOf([&] { status = run(problem); }));
    WEFT_RETURN_IF_ERROR(status);
    after_each();
    so_far.steps += problem.steps;
  }
  if (result != ExpectedValues(so_far, 1)) return absl::DataLossError("the answer is wrong");
  return times;
}

absl::StatusOr<std::vector<double>> TimePeer(
    const std::string& program, const std::vector<std::pair<std::string, Problem>>& cases) {
  std::vector<std::string> command = {
      std::filesystem::read_symlink("/proc/self/exe").replace_filename(program)};
  for (const auto& [method, problem] : cases)
    command.insert(command.end(), {method, problem.Text()});
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) return absl::ErrnoToStatus(errno, "pipe");
  const UniqueFd from_peer(ends[0]), to_us(ends[1]);
  WEFT_ASSIGN_OR_RETURN(Subprocess peer,
                        Subprocess::Spawn({.argv = command, .output = to_us.get()}));
  const Subprocess::Exit exit = peer.Wait();
  std::string text(4096, '\0');
  text.resize(std::max<ssize_t>(0, read(from_peer.get(), text.data(), text.size())));
  std::istringstream lines(text);
  std::vector<double> times;
  for (double time = 0; lines >> time;) times.push_back(time);
  if (exit.ok() && times.size() == cases.size()) return times;
  return absl::InternalError(absl::StrCat(program, " ", exit.Describe(), "\n", text));
}

}  // namespace weft::bench
