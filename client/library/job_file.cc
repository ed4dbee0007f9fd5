// Job files: reading them, sending them, and following their jobs.
#include "client/jobfile/job_file.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "client/formats/file.h"
#include "client/jobfile/schema.h"
#include "client/library/job_stream.h"
#include "client/library/messages.h"

namespace weft::inline library {
namespace detail {

struct JobFileState {
  std::string name;
  v1::Graph graph;  // Where data starts as a large value, copy_of has that value's index.
  std::vector<client::Array> large_values;
};

}  // namespace detail

namespace {

using detail::FromMessage;
using detail::JobFileState;
using detail::Must;

// Returns the session that holds the uploaded values, if one was needed.
std::unique_ptr<client::Session> UploadLargeValues(JobFileState& file, client::Connection& daemon,
                                                   const Meter& meter) {
  if (file.large_values.empty()) return nullptr;
  std::unique_ptr<client::Session> session = Must(daemon.OpenSession());
  std::vector<std::optional<uint64_t>> ids(file.large_values.size());
  client::ForEachData(file.graph, [&](v1::Data& data) {
    if (!data.copy_of().has_id()) return;
    std::optional<uint64_t>& id = ids[data.copy_of().id()];
    if (!id) {
      const client::Array value = std::move(file.large_values[data.copy_of().id()]);
      v1::DeclareDataRequest create;
      create.set_session_id(session->id());
      *create.mutable_layout() = value.layout;
      const absl::StatusOr<v1::DataInfo> uploaded = daemon.Upload(create, value.bytes, meter);
      if (!uploaded.ok()) detail::Throw(client::BlameData(data, uploaded.status()));
      id = uploaded->id();
    }
    data.mutable_copy_of()->set_id(*id);
  });
  return session;
}

// Puts the values in the graph, for a job that outlives its client's session and maybe the daemon.
void EmbedLargeValues(JobFileState& file) {
  if (file.large_values.empty()) return;
  uint64_t bytes = file.graph.ByteSizeLong();
  client::ForEachData(file.graph, [&](v1::Data& data) {
    if (!data.copy_of().has_id()) return;
    const std::string& value = file.large_values[data.copy_of().id()].bytes;
    if ((bytes += value.size()) > client::kMaxGraphBytes) {
      detail::Throw(client::BlameData(
          data, absl::InvalidArgumentError(
                    absl::StrCat("with its values, the job passes ", client::kMaxGraphBytes >> 20,
                                 " MiB\n  store large arrays with weft data put"))));
    }
    data.set_values(value);
  });
  file.large_values.clear();
}

// The stored data of the file that one of the client's other jobs may have spoiled.
std::vector<uint64_t> DataInDoubt(JobFileState& file, detail::JobStream& stream) {
  std::vector<uint64_t> ids;
  client::ForEachData(file.graph, [&](const v1::Data& data) {
    const v1::DataHandle& handle = data.has_stored() ? data.stored() : data.copy_of();
    if (!handle.has_name()) return;
    if (const uint64_t id = stream.IdIfInDoubt(handle.name()); id != 0) ids.push_back(id);
  });
  return ids;
}

template <typename Request>
Request RequestFor(JobFileState& file, const JobOptions& options) {
  Request request;
  *request.mutable_graph() = std::move(file.graph);
  v1::RunOptions& run = *request.mutable_options();
  run.set_name(ValidUtf8(options.name.empty() ? file.name : options.name));
  run.set_deadline_seconds(options.deadline.count());
  run.set_atomic(options.atomic);
  run.set_check(options.check);
  run.set_trace(options.trace);
  run.set_idempotency_key(options.key);
  for (const std::string& pass : options.disabled_passes) run.add_disabled_passes(pass);
  return request;
}

// Hands one job's events to a listener, and makes its result of them.
class Follower {
 public:
  explicit Follower(const JobListener& listener) : listener_(listener) {}

  void operator()(const v1::JobEvent& event) {
    last_sequence_ = std::max(last_sequence_, event.sequence());
    gatherer_.Add(event);
    if (event.has_accepted() && listener_.accepted) listener_.accepted(event.job_id());
    if (event.output().last()) outputs_.push_back(event.output().name());
    if (event.has_finished()) info_ = event.finished();
    if (event.has_printed()) TellPrinted(/*unfinished_too=*/false);
    for (client::Emit& emit : std::exchange(gatherer_.result().emits, {})) {
      if (listener_.emitted) listener_.emitted(emit.name, FromMessage(std::move(emit.value)));
    }
  }

  bool finished() const { return info_.has_value(); }
  uint64_t last_sequence() const { return last_sequence_; }

  // `status` is how the stream ended.
  JobResult Finish(const absl::Status& status) {
    TellPrinted(/*unfinished_too=*/true);
    if (!info_) {
      detail::Throw(status.ok() ? absl::InternalError("the daemon never ended the job") : status);
    }
    client::JobResult& job = gatherer_.result();
    JobResult result = {.info = FromMessage(*info_)};
    for (const std::string& name : outputs_) {
      result.outputs.emplace_back(name, FromMessage(std::move(job.outputs.at(name))));
    }
    for (const v1::Trace::Span& span : job.trace.spans()) {
      result.trace.push_back({span.name(), span.kind(), span.place(), span.begin_ns(),
                              span.end_ns(), span.critical()});
    }
    return result;
  }

 private:
  // An event may end anywhere, even within a character.
  void TellPrinted(bool unfinished_too) {
    constexpr size_t kLongestHeld = 1 << 20;
    std::string& printed = gatherer_.result().printed;
    const size_t end =
        unfinished_too || printed.size() > kLongestHeld ? printed.size() : printed.rfind('\n') + 1;
    if (end > 0 && listener_.printed) listener_.printed({printed.data(), end});
    printed.erase(0, end);
  }

  const JobListener& listener_;
  client::JobGatherer gatherer_;
  std::vector<std::string> outputs_;  // In the order of their arrival.
  std::optional<v1::JobInfo> info_;
  uint64_t last_sequence_ = 0;
};

}  // namespace

JobFileState Internals::Take(JobFile file) {
  if (file.state_.use_count() > 1) return *file.state_;
  return std::move(*file.state_);
}

JobFile JobFile::Read(const std::filesystem::path& file, const JobFileOptions& options) {
  return Parse(Must(client::ReadBytes({file}, client::kMaxJobFileBytes)), file, options);
}

JobFile JobFile::Parse(std::string_view text, const std::filesystem::path& file,
                       const JobFileOptions& options) {
  JobFileState state = {.name = file.filename()};
  client::LoadOptions load = {.parameters = options.parameters, .data_files = options.data_files};
  load.upload = [&](client::Array value) {
    v1::DataInfo index;
    index.set_id(state.large_values.size());
    state.large_values.push_back(std::move(value));
    return index;
  };
  if (options.stored) {
    load.inspect = [&](const std::string& name) -> absl::StatusOr<v1::DataInfo> {
      v1::DataInfo data;
      try {
        *data.mutable_layout() = detail::ToMessage(options.stored(name));
      } catch (const Error& error) {
        return absl::Status(static_cast<absl::StatusCode>(error.code), error.what());
      }
      return data;
    };
  }
  state.graph = Must(client::LoadJobText(text, file, load));
  JobFile job;
  job.state_ = std::make_shared<JobFileState>(std::move(state));
  return job;
}

std::string_view JobFile::Schema() { return SchemaFiles().front().content; }

const Value& JobResult::Output(std::string_view name) const {
  if (info.error) throw Error(*info.error);
  for (const auto& [output, value] : outputs) {
    if (output == name) return value;
  }
  detail::Refuse(absl::StrCat("the job didn't return ", Quoted(name), "\n  list it under outputs"));
}

JobResult Client::Run(JobFile file, const JobOptions& options, const JobListener& listener) const {
  JobFileState job = Internals::Take(std::move(file));
  client::Connection& daemon = stream_->AfterJobs();
  const auto session = UploadLargeValues(job, daemon, listener.sending);
  const uint64_t last_job = stream_->LastJob();
  const std::vector<uint64_t> in_doubt = DataInDoubt(job, *stream_);
  Follower follower(listener);
  JobResult result = follower.Finish(
      daemon.Submit(RequestFor<v1::SubmitRequest>(job, options), std::ref(follower)));
  for (const uint64_t id : in_doubt) stream_->CheckRead(id, last_job);
  return result;
}

uint64_t Client::Submit(JobFile file, const JobOptions& options) const {
  JobFileState job = Internals::Take(std::move(file));
  EmbedLargeValues(job);
  stream_->AfterJobs();
  for (const uint64_t id : DataInDoubt(job, *stream_)) stream_->CheckRead(id, stream_->LastJob());
  auto request = RequestFor<v1::SubmitRequest>(job, options);
  request.mutable_options()->set_detached(true);
  client::JobGatherer events;
  const absl::Status status =
      stream_->AfterJobs().Submit(request, [&](const v1::JobEvent& event) { events.Add(event); });
  if (events.result().state == v1::REFUSED) detail::Throw(events.result().status);
  // Once it has an id the job runs, whatever became of the call.
  if (events.result().id != 0) return events.result().id;
  detail::Throw(status.ok() ? absl::InternalError("the daemon gave no job id") : status);
}

std::string Client::Explain(JobFile file, const JobOptions& options, PlanFormat format) const {
  JobFileState job = Internals::Take(std::move(file));
  client::Connection& daemon = stream_->AfterJobs();
  const auto session = UploadLargeValues(job, daemon, {});
  auto request = RequestFor<v1::ExplainRequest>(job, options);
  request.set_format(static_cast<v1::ExplainRequest::Format>(format));
  return Must(daemon.Explain(request));
}

JobResult Client::Watch(uint64_t id, const JobListener& listener,
                        std::chrono::duration<double> reconnect) const {
  detail::Session& session = *stream_->session();
  client::Connection& first = stream_->AfterJobs();
  // A daemon that was never there isn't waited for.
  const double submitted = Must(first.GetJob(id)).submitted();
  Follower follower(listener);
  absl::Status status = first.WatchJob(id, std::ref(follower));
  // A daemon that stops cancels its calls.
  while (!follower.finished() && (absl::IsUnavailable(status) || absl::IsCancelled(status))) {
    if (listener.lost_daemon && !session.closed()) listener.lost_daemon();
    const auto again = session.AwaitDaemon(absl::Seconds(reconnect.count()));
    if (again == nullptr) {
      return follower.Finish(session.closed() ? absl::CancelledError("the client was closed")
                                              : absl::UnavailableError("the daemon has gone"));
    }
    // A daemon without a state directory counts its jobs from 1 again.
    const absl::StatusOr<v1::JobInfo> job = again->GetJob(id);
    if (job.ok() && job->submitted() != submitted) {
      return follower.Finish(absl::NotFoundError(
          absl::StrCat("job ", id, " was lost when its daemon ended\n  use weftd --state-dir")));
    }
    status =
        job.ok() ? again->WatchJob(id, std::ref(follower), follower.last_sequence()) : job.status();
  }
  return follower.Finish(status);
}

}  // namespace weft::inline library
