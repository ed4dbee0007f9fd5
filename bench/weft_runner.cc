#include "bench/weft_runner.h"

#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bench/kernel_source.h"
#include "core/graph/error.h"

namespace weft::bench {
namespace {

std::string ArrayName(int index) { return absl::StrCat("a", index); }

absl::StatusOr<std::vector<v1::DataHandle>> UploadArrays(client::Connection& connection,
                                                         uint64_t session_id, Shape shape) {
  constexpr size_t kBytes = kElements * sizeof(uint32_t);
  v1::DeclareDataRequest create;
  create.set_session_id(session_id);
  *create.mutable_layout() = client::MakeLayout(v1::U32, {kElements});
  const std::string bytes = client::BytesOf(InitialValues(shape));
  std::vector<v1::DataHandle> arrays;
  for (size_t offset = 0; offset < bytes.size(); offset += kBytes) {
    WEFT_ASSIGN_OR_RETURN(const v1::DataInfo info,
                          connection.Upload(create, bytes.substr(offset, kBytes)));
    arrays.push_back(client::ById(info.id()));
  }
  return arrays;
}

absl::StatusOr<Values> DownloadArrays(client::Connection& connection,
                                      const std::vector<v1::DataHandle>& arrays) {
  client::Array all;
  for (const v1::DataHandle& handle : arrays) {
    WEFT_ASSIGN_OR_RETURN(const client::Array array, connection.Download(handle));
    all.bytes += array.bytes;
  }
  return all.As<uint32_t>();
}

v1::Graph MakeGraph(Shape shape, const std::vector<v1::DataHandle>& arrays) {
  v1::Graph graph;
  graph.add_modules()->set_source(KernelSource().front().content);
  for (int i = 0; i < shape.arrays(); ++i) {
    v1::Data& data = *graph.add_data();
    data.set_name(ArrayName(i));
    *data.mutable_stored() = arrays[i];
  }
  for (const Task& task : shape.Tasks()) {
    v1::Kernel& kernel = *graph.add_tasks()->mutable_kernel();
    kernel.set_name("stencil");
    kernel.add_grid(1);
    kernel.add_block(kElements);
    const auto pass = [&](int array, v1::Operand::Access access) {
      v1::Operand& operand = *kernel.add_arguments()->mutable_operand();
      operand.mutable_data()->set_name(ArrayName(array));
      operand.set_access(access);
    };
    for (int input : {task.left, task.middle, task.right}) pass(input, v1::Operand::READ);
    pass(task.out, v1::Operand::WRITE);
  }
  return graph;
}

absl::Status AwaitJobs(client::RunStream& stream, int jobs) {
  for (int i = 0; i < jobs; ++i) {
    WEFT_ASSIGN_OR_RETURN(const client::JobResult job, stream.ReceiveJob());
    WEFT_RETURN_IF_ERROR(job.status);
  }
  return absl::OkStatus();
}

absl::Status RunPipelined(client::RunStream& stream, const v1::RunRequest& request, int runs) {
  constexpr int kRequestsAWrite = 16;
  const std::jthread sender([&] {
    for (int i = 0; i < runs; ++i) {
      const bool more = i % kRequestsAWrite != 0 && i != runs - 1;
      if (!stream.Send(request, more)) return;
    }
  });
  const absl::Status status = AwaitJobs(stream, runs);
  if (!status.ok()) stream.Cancel();
  return status;
}

}  // namespace

absl::StatusOr<double> TimeWeft(client::Connection& connection, Shape shape,
                                const v1::RunOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const auto session, connection.OpenSession());
  WEFT_ASSIGN_OR_RETURN(const auto arrays, UploadArrays(connection, session->id(), shape));
  WEFT_ASSIGN_OR_RETURN(const v1::GraphInfo graph,
                        connection.RegisterGraph(MakeGraph(shape, arrays), session->id()));
  v1::RunRequest request;
  request.set_graph_id(graph.id());
  *request.mutable_options() = options;

  const auto stream = connection.OpenRunStream();
  absl::Status status;
  const auto run = [&](int runs) {
    if (status.ok()) status = RunPipelined(*stream, request, runs);
  };
  const auto download = [&] {
    const absl::StatusOr<Values> values = DownloadArrays(connection, arrays);
    status.Update(values.status());
    return values.value_or(Values());
  };
  const std::optional<double> microseconds = Measure(shape, run, download);
  WEFT_RETURN_IF_ERROR(status);
  WEFT_RETURN_IF_ERROR(stream->Finish());
  if (!microseconds) return absl::DataLossError("the answer is wrong");
  return *microseconds;
}

}  // namespace weft::bench
