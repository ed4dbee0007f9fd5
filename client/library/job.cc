#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/library/graph_state.h"
#include "client/library/job_stream.h"
#include "client/library/messages.h"
#include "client/transport/error.h"

namespace weft::inline library {
namespace detail {
namespace {

// Requests of this many bytes fit the call's buffers, whether or not the daemon is reading.
constexpr uint64_t kWeightUnread = 128 << 10;
constexpr uint64_t kJobWeight = 1 << 10;
constexpr std::chrono::milliseconds kEventPatience(20);

// Releases the mutex while `work` runs, and takes it again even if `work` throws. Clang's analysis
// can't follow a lock that is taken in a cleanup.
void WithoutLock(absl::Mutex& mutex,
                 absl::FunctionRef<void()> work) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  mutex.unlock();
  const absl::Cleanup relock = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex.lock(); };
  work();
}

void ThrowEarlier(const absl::Status& failure) {
  if (failure.ok()) return;
  v1::Error error = client::ErrorOf(failure);
  *error.mutable_message() += "\n  this is the error of an earlier job, which nobody waited for";
  throw FromMessage(error);
}

}  // namespace

JobStream::~JobStream() {
  {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
    if (call_) call_->Cancel();
  }
  helper_called_.SignalAll();
  if (helper_.joinable()) helper_.join();
}

client::Connection& JobStream::AfterJobs() {
  const absl::MutexLock lock(mutex_);
  ReadUntil([this, started = started_]()
                ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return arrived_ >= started; });
  CallHelper();
  return session_->connection();
}

uint64_t JobStream::LastJob() {
  const absl::MutexLock lock(mutex_);
  return started_;
}

uint64_t JobStream::IdIfInDoubt(const std::string& name) {
  if (const absl::MutexLock lock(mutex_); open_.empty() && unreported_.empty()) return 0;
  const absl::StatusOr<v1::DataInfo> data =
      session_->connection().InspectData(client::ByName(name));
  return data.ok() ? data->id() : 0;
}

// After a call that used the data, the jobs that changed it have ended, but their last events may
// still be on their way.
void JobStream::AwaitWriters(uint64_t data, uint64_t last_job) {
  std::vector<std::shared_ptr<JobState>> writers;
  for (const auto& [tag, job] : open_) {
    if (tag <= last_job && std::ranges::contains(job->footprint.Ids(/*only_changed=*/true), data)) {
      writers.push_back(job);
    }
  }
  if (writers.empty()) return;
  CallHelper();
  const auto deadline = std::chrono::steady_clock::now() + kEventPatience;
  for (const std::shared_ptr<JobState>& job : writers) {
    const auto done = [&] { return job->done; };
    if (WaitUntil(deadline, done)) continue;
    // The call may not have waited for the job: it was refused, say. Only the daemon knows.
    const uint64_t id = job->events.result().id;
    absl::StatusOr<v1::JobInfo> info;
    WithoutLock(mutex_, [&] { info = session_->connection().GetJob(id); });
    if (!info.ok() ? absl::IsNotFound(info.status()) : info->finished() > 0) ReadUntil(done);
  }
}

void JobStream::CheckRead(uint64_t data, uint64_t last_job) {
  const absl::MutexLock lock(mutex_);
  AwaitWriters(data, last_job);
  ThrowEarlier(unreported_.TakeForRead(data, last_job));
}

void JobStream::NoteOverwritten(uint64_t data) {
  const uint64_t last_job = LastJob();
  const absl::MutexLock lock(mutex_);
  AwaitWriters(data, last_job);
  unreported_.Overwritten(data, last_job);
}

void JobStream::ReportEarlier(const JobState& job) {
  ThrowEarlier(unreported_.TakeForJob(job.tag, job.footprint));
}

void JobStream::Report(JobState& job) {
  unreported_.Reported(job.tag);
  Must(job.events.result().status);
  ReportEarlier(job);
}

void JobStream::Start(v1::RunRequest& request, std::shared_ptr<JobState> job) {
  job->weight = kJobWeight + request.ByteSizeLong();
  const absl::MutexLock sending(sending_);
  {
    const absl::MutexLock lock(mutex_);
    Must(broken_);
    if (!call_) call_ = session_->connection().OpenRunStream();
    request.mutable_options()->set_tag(job->tag = ++started_);
    open_weight_ += job->weight;
    open_[started_] = std::move(job);
    if (open_weight_ > kWeightUnread && open_.size() > 1) CallHelper();
  }
  call_->Send(request);  // If the call has broken, reading it says why.
}

void JobStream::AwaitFor(std::chrono::duration<double> timeout, absl::FunctionRef<bool()> ready) {
  constexpr std::chrono::duration<double> kForever = std::chrono::years(100);
  if (!ready()) CallHelper();
  const auto patience =
      std::chrono::ceil<std::chrono::nanoseconds>(std::clamp(timeout, {}, kForever));
  WaitUntil(std::chrono::steady_clock::now() + patience, ready);
}

// Waits for another thread to read the events that make `ready` true. Returns false on a timeout.
bool JobStream::WaitUntil(std::chrono::steady_clock::time_point deadline,
                          absl::FunctionRef<bool()> ready) {
  while (!ready()) {
    const std::chrono::nanoseconds left = deadline - std::chrono::steady_clock::now();
    if (changed_.WaitWithTimeout(&mutex_, absl::FromChrono(left))) return ready();
  }
  return true;
}

void JobStream::ReadUntil(absl::FunctionRef<bool()> ready) {
  while (!ready()) {
    if (std::exchange(reading_, true)) {
      changed_.Wait(&mutex_);
      continue;
    }
    bool received = false;
    absl::Status status;
    WithoutLock(mutex_, [&] {
      received = call_->Receive(events_);
      // With no events left, this gives the call's status, and doesn't touch its sending side.
      if (!received) status = call_->ReceiveJob().status();
    });
    reading_ = false;
    if (received) {
      for (const v1::JobEvent& event : events_.events()) Take(event);
    } else {
      FailAll(status);
    }
    changed_.SignalAll();
  }
}

void JobStream::Take(const v1::JobEvent& event) {
  const auto found = open_.find(event.tag());
  if (found == open_.end()) return;
  JobState& job = *found->second;
  if (!std::exchange(job.arrived, true)) ++arrived_;
  job.done = job.events.Add(event);
  std::vector<client::Emit>& emits = job.events.result().emits;
  std::ranges::move(emits, std::back_inserter(job.emits));
  emits.clear();
  if (!job.done) return;
  const absl::Status& status = job.events.result().status;
  if (status.ok()) {
    unreported_.JobSucceeded(job.tag, job.footprint);
  } else if (!job.awaited) {
    unreported_.JobFailed(job.tag, job.footprint, status);
  }
  job.shared.clear();
  open_weight_ -= job.weight;
  open_.erase(found);
}

void JobStream::FailAll(const absl::Status& why) {
  broken_ = why;
  arrived_ = started_;
  for (const auto& [tag, job] : std::exchange(open_, {})) {
    job->events.result().status = why;
    if (!job->awaited && !session_->closed()) unreported_.JobFailed(tag, job->footprint, why);
    job->arrived = job->done = true;
  }
}

// Has the helper thread read the call until no job is open.
void JobStream::CallHelper() {
  if (open_.empty() || std::exchange(helping_, true)) return;
  if (helper_.joinable()) return helper_called_.Signal();
  helper_ = std::thread([this] {
    const absl::MutexLock lock(mutex_);
    while (!closing_) {
      ReadUntil([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return open_.empty(); });
      helping_ = false;
      while (!helping_ && !closing_) helper_called_.Wait(&mutex_);
    }
  });
}

}  // namespace detail

using detail::Must;

void Internals::Convert(const RunOptions& options, const detail::Session& session,
                        v1::RunOptions& message) {
  const auto name_of = [](const Data& data) -> const std::string& {
    if (TileOf(data).empty()) return data.name();
    detail::Refuse(absl::StrCat("the run names a tile of \"", data.name(), "\"\n  name all of it"));
  };
  for (const auto& [name, value] : options.parameters_) {
    (*message.mutable_parameters())[name] = detail::ToMessage(value);
  }
  for (const auto& [data, stored] : options.bindings_) {
    if (StoredOf(stored).stream->session().get() != &session) {
      detail::Refuse(absl::StrCat("the run binds \"", data.name(), "\" to another client's data"));
    }
    (*message.mutable_bindings())[name_of(data)] = StoredOf(stored).handle;
  }
  for (const auto& [data, bytes] : options.inputs_)
    (*message.mutable_inputs())[name_of(data)] = bytes;
  for (const auto& [data, from] : options.shared_inputs_) {
    (*message.mutable_shared_inputs())[name_of(data)] = RangeOf(from, session);
  }
  for (const auto& [data, to] : options.outputs_) {
    message.mutable_outputs()->add_names(name_of(data));
    if (to) (*message.mutable_shared_outputs())[data.name()] = RangeOf(*to, session);
  }
  message.set_deadline_seconds(options.deadline_.count());
  message.set_atomic(options.atomic_);
  message.set_check(options.check_);
  if (!options.name_.empty()) message.set_name(options.name_);
}

Job Internals::StartJob(const detail::Registration& graph, const RunOptions& options) {
  const std::shared_ptr<detail::JobStream>& stream = graph.stream;
  v1::RunRequest request;
  request.set_graph_id(graph.id);
  Convert(options, *stream->session(), *request.mutable_options());
  Job job;
  job.stream_ = stream;
  job.state_ = std::make_shared<detail::JobState>();
  job.state_->footprint.graph = graph.uses;
  for (const auto& [data, stored] : options.bindings_) {
    job.state_->footprint.bindings[data.name()] = StoredOf(stored).id;
  }
  for (const auto& [data, from] : options.shared_inputs_) job.state_->shared.push_back(from);
  for (const auto& [data, to] : options.outputs_) {
    if (to) job.state_->shared.push_back(*to);
  }
  stream->Start(request, job.state_);
  return job;
}

void Job::Wait() const {
  const absl::MutexLock lock(stream_->mutex());
  state_->awaited = true;
  stream_->ReadUntil([this] { return state_->done; });
  stream_->Report(*state_);
}

bool Job::WaitFor(std::chrono::duration<double> timeout) const {
  const absl::MutexLock lock(stream_->mutex());
  stream_->AwaitFor(timeout, [this] { return state_->done; });
  return state_->done;
}

uint64_t Job::Id() const {
  const absl::MutexLock lock(stream_->mutex());
  stream_->ReadUntil([this] { return state_->arrived; });
  const client::JobResult& job = state_->events.result();
  if (job.id == 0) stream_->Report(*state_);
  return job.id;
}

void Job::Cancel() const {
  absl::ReleasableMutexLock lock(stream_->mutex());
  stream_->ReadUntil([this] { return state_->arrived; });
  if (state_->done) return;
  const uint64_t id = state_->events.result().id;
  state_->awaited = true;
  lock.Release();
  const absl::Status status = stream_->session()->connection().CancelJob(id).status();
  if (!absl::IsNotFound(status)) Must(status);
  const absl::MutexLock again(stream_->mutex());
  stream_->ReadUntil([this] { return state_->done; });
}

std::optional<Emitted> Job::Next() const {
  const absl::MutexLock lock(stream_->mutex());
  stream_->ReadUntil([this] { return state_->done || !state_->emits.empty(); });
  if (state_->emits.empty()) {
    stream_->Report(*state_);
    return std::nullopt;
  }
  stream_->ReportEarlier(*state_);
  client::Emit emit = std::move(state_->emits.front());
  state_->emits.pop_front();
  const v1::Layout& layout = emit.value.layout;
  return Emitted{.name = std::move(emit.name),
                 .dtype = static_cast<DType>(layout.dtype()),
                 .struct_bytes = layout.struct_bytes(),
                 .shape = Shape(layout.shape().begin(), layout.shape().end()),
                 .bytes = std::move(emit.value.bytes)};
}

const std::string& Job::OutputBytes(const Data& output) const {
  Wait();
  const auto& outputs = state_->events.result().outputs;
  const auto found = outputs.find(output.name());
  if (found == outputs.end() || !Internals::TileOf(output).empty()) {
    detail::Refuse(absl::StrCat("the job didn't return \"", output.name(),
                                "\"\n  ask for all of it with RunOptions::Output(data)"));
  }
  return found->second.bytes;
}

JobStats Job::Stats() const {
  Wait();
  const v1::JobStats& stats = state_->events.result().stats;
  return {.tasks = stats.tasks(),
          .launches = stats.launches(),
          .bytes_copied = stats.bytes_copied(),
          .tuning = stats.tuning()};
}

std::string Job::TakePrinted() const {
  const absl::MutexLock lock(stream_->mutex());
  stream_->AwaitFor({}, [this] { return state_->done; });
  return std::exchange(state_->events.result().printed, {});
}

}  // namespace weft::inline library
