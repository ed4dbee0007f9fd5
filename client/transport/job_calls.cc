// A Connection's calls that run, watch, suspend and cancel jobs.

#include <utility>

#include "client/transport/connection.h"

namespace weft::client {
namespace {

absl::Status ReadEvents(Call& call, const Connection::EventHandler& on_event) {
  for (v1::JobEvents events; call.Read(events);) {
    for (const v1::JobEvent& event : events.events()) on_event(event);
  }
  return call.Finish();
}

}  // namespace

RunStream::RunStream(Channel& channel)
    : call_(channel.Start({"Run", /*streams_requests=*/true, /*streams_responses=*/true})) {}

bool RunStream::Send(const v1::RunRequest& request, bool more) {
  return !send_closed_ && call_->Write(request, more ? Call::Then::kMore : Call::Then::kPause);
}

void RunStream::CloseSend() {
  if (!std::exchange(send_closed_, true)) call_->CloseWrites();
}

absl::StatusOr<JobResult> RunStream::ReceiveJob() {
  while (finished_.empty()) {
    if (!Receive(events_)) {
      ended_ = true;
      const absl::Status status = call_->Finish();
      return status.ok() ? absl::OutOfRangeError("the stream has no more jobs") : status;
    }
    for (const v1::JobEvent& event : events_.events()) {
      if (event.has_accepted()) continue;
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

absl::Status RunStream::Finish() {
  if (!std::exchange(ended_, true)) CloseSend();
  return call_->Finish();
}

bool RunStream::Send(uint64_t graph_id, const v1::RunOptions& options) {
  v1::RunRequest request;
  request.set_graph_id(graph_id);
  *request.mutable_options() = options;
  return Send(request);
}

std::unique_ptr<RunStream> Connection::OpenRunStream() {
  return std::make_unique<RunStream>(*channel_);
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
  WEFT_RETURN_IF_ERROR(Submit(request, [&](const v1::JobEvent& event) { job.Add(event); }));
  return std::move(job.result());
}

absl::StatusOr<JobResult> Connection::WatchJob(uint64_t id) {
  JobGatherer job;
  WEFT_RETURN_IF_ERROR(WatchJob(id, [&](const v1::JobEvent& event) { job.Add(event); }));
  return std::move(job.result());
}

absl::Status Connection::Submit(const v1::SubmitRequest& request, const EventHandler& on_event) {
  return ReadEvents(*channel_->Ask("Submit", request), on_event);
}

absl::Status Connection::WatchJob(uint64_t id, const EventHandler& on_event,
                                  uint64_t after_sequence) {
  auto request = WithId<v1::WatchJobRequest>(id);
  request.set_after_sequence(after_sequence);
  return ReadEvents(*channel_->Ask("WatchJob", request), on_event);
}

absl::StatusOr<v1::JobInfo> Connection::GetJob(uint64_t id) {
  return channel_->Unary<v1::JobInfo>("GetJob", WithId<v1::GetJobRequest>(id));
}

absl::StatusOr<std::vector<v1::JobInfo>> Connection::ListJobs(const v1::ListJobsRequest& request) {
  return channel_->List("ListJobs", &v1::ListJobsResponse::jobs, request);
}

absl::StatusOr<v1::JobLog> Connection::GetJobLog(uint64_t id, const std::string& tenant) {
  auto request = WithId<v1::GetJobLogRequest>(id);
  request.set_tenant(tenant);
  return channel_->Unary<v1::JobLog>("GetJobLog", request);
}

absl::StatusOr<v1::JobInfo> Connection::CancelJob(uint64_t id, const std::string& tenant) {
  auto request = WithId<v1::CancelJobRequest>(id);
  request.set_tenant(tenant);
  return channel_->Unary<v1::JobInfo>("CancelJob", request);
}

absl::StatusOr<v1::JobInfo> Connection::SuspendJob(uint64_t id) {
  return channel_->Unary<v1::JobInfo>("SuspendJob", WithId<v1::SuspendJobRequest>(id));
}

absl::StatusOr<v1::JobInfo> Connection::ResumeJob(uint64_t id) {
  return channel_->Unary<v1::JobInfo>("ResumeJob", WithId<v1::ResumeJobRequest>(id));
}

}  // namespace weft::client
