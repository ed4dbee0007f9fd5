#include "client/cpp/connection.h"

#include <grpcpp/grpcpp.h>

#include <deque>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cpp/error.h"
#include "weft/v1/weft.grpc.pb.h"

namespace weft::client {

class Connection::Channel {
 public:
  explicit Channel(const std::string& address) : address_(address) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    // An error travels in the trailers, and a compiler's can be long.
    arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 4 << 20);
    stub_ = v1::Weft::NewStub(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  }

  v1::Weft::Stub& stub() { return *stub_; }

  void Track(grpc::ClientContext* call) {
    const std::lock_guard lock(mutex_);
    calls_.insert(call);
    if (closed_) call->TryCancel();
  }

  void Forget(grpc::ClientContext* call) {
    const std::lock_guard lock(mutex_);
    calls_.erase(call);
  }

  void Close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    for (grpc::ClientContext* call : calls_) call->TryCancel();
  }

  absl::Status Convert(const grpc::Status& status) const {
    if (status.ok()) return absl::OkStatus();
    v1::StatusDetails details;
    v1::Error error;
    if (details.ParseFromString(status.error_details())) {
      for (const auto& detail : details.details()) {
        if (detail.UnpackTo(&error)) return ToStatus(error);
      }
    }
    if (status.error_code() == grpc::UNAVAILABLE) {
      // gRPC's message ends with the system's reason, after several layers of its own.
      const std::string message = status.error_message();
      const size_t colon = message.rfind(": ");
      return absl::UnavailableError(
          absl::StrCat("no daemon answers at ", address_, ": ",
                       message.substr(colon == message.npos ? 0 : colon + 2),
                       "\n  check that weftd is running, and that it listens there"));
    }
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

 private:
  const std::string address_;
  std::unique_ptr<v1::Weft::Stub> stub_;
  std::mutex mutex_;
  std::unordered_set<grpc::ClientContext*> calls_;  // Guarded by mutex_.
  bool closed_ = false;                             // Guarded by mutex_.
};

namespace {

using Channel = Connection::Channel;
using Stub = v1::Weft::Stub;

constexpr size_t kChunkBytes = 1 << 20;

// A context that Connection::Close() can reach.
class Call : public grpc::ClientContext {
 public:
  explicit Call(Channel& channel) : channel_(channel) { channel_.Track(this); }
  ~Call() { channel_.Forget(this); }

 private:
  Channel& channel_;
};

template <typename Request, typename Response>
absl::StatusOr<Response> Unary(
    Channel& channel, grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
    const Request& request, absl::Duration timeout = absl::InfiniteDuration()) {
  Call call(channel);
  if (timeout != absl::InfiniteDuration()) {
    call.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  }
  Response response;
  const grpc::Status status = (channel.stub().*method)(&call, request, &response);
  if (!status.ok()) return channel.Convert(status);
  return response;
}

template <typename Request>
Request WithId(uint64_t id) {
  Request request;
  request.set_id(id);
  return request;
}

template <typename Request>
Request WithData(const v1::DataHandle& data) {
  Request request;
  *request.mutable_data() = data;
  return request;
}

absl::StatusOr<v1::DataInfo> SendChunks(Channel& channel, v1::UploadRequest request,
                                        std::string_view bytes) {
  Call call(channel);
  v1::DataInfo info;
  const auto writer = channel.stub().Upload(&call, &info);
  do {
    request.set_chunk(bytes.substr(0, kChunkBytes));
    bytes.remove_prefix(request.chunk().size());
    if (!writer->Write(request)) break;
    request.clear_target();
  } while (!bytes.empty());
  writer->WritesDone();
  if (const grpc::Status status = writer->Finish(); !status.ok()) return channel.Convert(status);
  return info;
}

absl::Status ReadEvents(Channel& channel, grpc::ClientReader<v1::JobEvents>& reader,
                        const Connection::EventHandler& on_event) {
  for (v1::JobEvents events; reader.Read(&events);) {
    for (const v1::JobEvent& event : events.events()) on_event(event);
  }
  return channel.Convert(reader.Finish());
}

class OpenCall final : public Session {
 public:
  explicit OpenCall(Channel& channel)
      : call_(channel), reader_(channel.stub().OpenSession(&call_, {})) {
    if (!reader_->Read(&session_)) {
      status_ = channel.Convert(reader_->Finish());
      if (status_.ok()) status_ = absl::UnavailableError("the daemon ended the session at once");
    }
  }

  ~OpenCall() override {
    if (!status_.ok()) return;
    call_.TryCancel();
    reader_->Finish();
  }

  uint64_t id() const override { return session_.id(); }
  const absl::Status& status() const { return status_; }

 private:
  Call call_;
  std::unique_ptr<grpc::ClientReader<v1::Session>> reader_;
  v1::Session session_;
  absl::Status status_;
};

class RunCall final : public RunStream {
 public:
  explicit RunCall(Channel& channel)
      : channel_(channel), call_(channel), stream_(channel.stub().Run(&call_)) {}

  ~RunCall() override {
    if (status_) return;
    Cancel();
    Drain().IgnoreError();
  }

  bool Send(const v1::RunRequest& request, bool more) override {
    return stream_->Write(request,
                          more ? grpc::WriteOptions().set_buffer_hint() : grpc::WriteOptions());
  }

  void CloseSend() override {
    if (!std::exchange(send_closed_, true)) stream_->WritesDone();
  }

  bool Receive(v1::JobEvents& events) override { return !status_ && stream_->Read(&events); }

  absl::StatusOr<JobResult> ReceiveJob() override {
    for (v1::JobEvents events; finished_.empty();) {
      if (!Receive(events)) {
        const absl::Status status = Drain();
        return status.ok() ? absl::OutOfRangeError("the stream has no more jobs") : status;
      }
      for (const v1::JobEvent& event : events.events()) {
        JobGatherer& job = running_[event.job_id()];
        if (!job.Add(event)) continue;
        finished_.push_back(std::move(job.result()));
        running_.erase(event.job_id());
      }
    }
    JobResult result = std::move(finished_.front());
    finished_.pop_front();
    return result;
  }

  absl::Status Finish() override {
    if (!status_) CloseSend();
    return Drain();
  }

  void Cancel() override { call_.TryCancel(); }

 private:
  absl::Status Drain() {
    for (v1::JobEvents events; Receive(events);) {
    }
    if (!status_) status_ = channel_.Convert(stream_->Finish());
    return *status_;
  }

  Channel& channel_;
  Call call_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::RunRequest, v1::JobEvents>> stream_;
  bool send_closed_ = false;  // The sender's. The rest is the receiver's.
  std::optional<absl::Status> status_;
  std::unordered_map<uint64_t, JobGatherer> running_;
  std::deque<JobResult> finished_;
};

}  // namespace

bool RunStream::Send(uint64_t graph_id, const v1::RunOptions& options) {
  v1::RunRequest request;
  request.set_graph_id(graph_id);
  *request.mutable_options() = options;
  return Send(request);
}

Connection::Connection(const std::string& address) : channel_(std::make_unique<Channel>(address)) {}
Connection::~Connection() = default;
Connection::Connection(Connection&&) noexcept = default;
Connection& Connection::operator=(Connection&&) noexcept = default;

void Connection::Close() { channel_->Close(); }

absl::StatusOr<std::unique_ptr<Session>> Connection::OpenSession() {
  auto session = std::make_unique<OpenCall>(*channel_);
  if (!session->status().ok()) return session->status();
  return session;
}

absl::StatusOr<v1::DaemonStatus> Connection::GetStatus() {
  return Unary(*channel_, &Stub::GetStatus, v1::GetStatusRequest());
}

absl::StatusOr<v1::DataInfo> Connection::DeclareData(const v1::DeclareDataRequest& request) {
  return Unary(*channel_, &Stub::DeclareData, request);
}

absl::StatusOr<v1::DataInfo> Connection::Upload(const v1::DataHandle& data,
                                                std::string_view bytes) {
  return SendChunks(*channel_, WithData<v1::UploadRequest>(data), bytes);
}

absl::StatusOr<v1::DataInfo> Connection::Upload(const v1::DeclareDataRequest& create,
                                                std::string_view bytes) {
  v1::UploadRequest request;
  *request.mutable_create() = create;
  return SendChunks(*channel_, std::move(request), bytes);
}

absl::StatusOr<Array> Connection::Download(const v1::DataHandle& data) {
  Call call(*channel_);
  const auto reader = channel_->stub().Download(&call, WithData<v1::DownloadRequest>(data));
  Array value;
  for (v1::ValueChunk chunk; reader->Read(&chunk);) AppendChunk(chunk, value);
  if (const grpc::Status status = reader->Finish(); !status.ok()) return channel_->Convert(status);
  return value;
}

absl::StatusOr<v1::DataInfo> Connection::InspectData(const v1::DataHandle& data,
                                                     uint64_t first_piece) {
  auto request = WithData<v1::InspectDataRequest>(data);
  request.set_first_piece(first_piece);
  return Unary(*channel_, &Stub::InspectData, request);
}

absl::StatusOr<std::vector<v1::DataInfo>> Connection::ListData() {
  std::vector<v1::DataInfo> all;
  for (v1::ListDataRequest request;; request.set_after_id(all.back().id())) {
    const auto page = Unary(*channel_, &Stub::ListData, request);
    if (!page.ok()) return page.status();
    all.insert(all.end(), page->data().begin(), page->data().end());
    if (!page->more() || page->data().empty()) return all;
  }
}

absl::StatusOr<v1::DataInfo> Connection::FreezeData(const v1::DataHandle& data) {
  return Unary(*channel_, &Stub::FreezeData, WithData<v1::FreezeDataRequest>(data));
}

absl::Status Connection::FreeData(const v1::DataHandle& data) {
  return Unary(*channel_, &Stub::FreeData, WithData<v1::FreeDataRequest>(data)).status();
}

absl::StatusOr<v1::ModuleInfo> Connection::AddModule(const v1::Module& module,
                                                     uint64_t session_id) {
  v1::AddModuleRequest request;
  *request.mutable_module() = module;
  request.set_session_id(session_id);
  return Unary(*channel_, &Stub::AddModule, request);
}

absl::Status Connection::RemoveModule(uint64_t id) {
  return Unary(*channel_, &Stub::RemoveModule, WithId<v1::RemoveModuleRequest>(id)).status();
}

absl::StatusOr<v1::GraphInfo> Connection::RegisterGraph(const v1::Graph& graph,
                                                        uint64_t session_id) {
  v1::RegisterGraphRequest request;
  *request.mutable_graph() = graph;
  request.set_session_id(session_id);
  return Unary(*channel_, &Stub::RegisterGraph, request);
}

absl::Status Connection::RemoveGraph(uint64_t id) {
  return Unary(*channel_, &Stub::RemoveGraph, WithId<v1::RemoveGraphRequest>(id)).status();
}

std::unique_ptr<RunStream> Connection::OpenRunStream() {
  return std::make_unique<RunCall>(*channel_);
}

absl::StatusOr<JobResult> Connection::Run(uint64_t graph_id, const v1::RunOptions& options) {
  const std::unique_ptr<RunStream> stream = OpenRunStream();
  stream->Send(graph_id, options);
  stream->CloseSend();
  absl::StatusOr<JobResult> result = stream->ReceiveJob();
  stream->Finish().IgnoreError();  // The job's fate is known, whatever becomes of the stream.
  return result;
}

absl::StatusOr<JobResult> Connection::Submit(const v1::Graph& graph,
                                             const v1::RunOptions& options) {
  v1::SubmitRequest request;
  *request.mutable_graph() = graph;
  *request.mutable_options() = options;
  JobGatherer job;
  const absl::Status status = Submit(request, [&](const v1::JobEvent& event) { job.Add(event); });
  if (!status.ok()) return status;
  return std::move(job.result());
}

absl::StatusOr<JobResult> Connection::WatchJob(uint64_t id) {
  JobGatherer job;
  const absl::Status status = WatchJob(id, [&](const v1::JobEvent& event) { job.Add(event); });
  if (!status.ok()) return status;
  return std::move(job.result());
}

absl::Status Connection::Submit(const v1::SubmitRequest& request, const EventHandler& on_event) {
  Call call(*channel_);
  return ReadEvents(*channel_, *channel_->stub().Submit(&call, request), on_event);
}

absl::Status Connection::WatchJob(uint64_t id, const EventHandler& on_event) {
  Call call(*channel_);
  return ReadEvents(*channel_, *channel_->stub().WatchJob(&call, WithId<v1::WatchJobRequest>(id)),
                    on_event);
}

absl::StatusOr<v1::JobInfo> Connection::GetJob(uint64_t id) {
  return Unary(*channel_, &Stub::GetJob, WithId<v1::GetJobRequest>(id));
}

absl::StatusOr<std::vector<v1::JobInfo>> Connection::ListJobs() {
  std::vector<v1::JobInfo> all;
  for (v1::ListJobsRequest request;; request.set_after_id(all.back().id())) {
    const auto page = Unary(*channel_, &Stub::ListJobs, request);
    if (!page.ok()) return page.status();
    all.insert(all.end(), page->jobs().begin(), page->jobs().end());
    if (!page->more() || page->jobs().empty()) return all;
  }
}

absl::StatusOr<v1::JobInfo> Connection::CancelJob(uint64_t id) {
  return Unary(*channel_, &Stub::CancelJob, WithId<v1::CancelJobRequest>(id));
}

absl::Status Connection::Signal(const std::string& event) {
  v1::SignalRequest request;
  request.set_event(event);
  return Unary(*channel_, &Stub::Signal, request).status();
}

absl::Status Connection::Await(const std::string& event, absl::Duration timeout) {
  v1::AwaitRequest request;
  request.set_event(event);
  return Unary(*channel_, &Stub::Await, request, timeout).status();
}

}  // namespace weft::client
