#include "tests/random/pipeline.h"

#include <stdexcept>

namespace weft::test {

Pipeline::Pipeline(client::Connection& connection)
    : stream_(connection.OpenRunStream()), reader_([this] { Read(); }) {}

Pipeline::~Pipeline() { stream_->Cancel(); }

size_t Pipeline::Send(uint64_t graph_id, v1::RunOptions options) {
  {
    const absl::MutexLock lock(mutex_);
    options.set_tag(runs_.size());
    runs_.emplace_back();
  }
  stream_->Send(graph_id, options);
  return options.tag();
}

uint64_t Pipeline::WaitUntilAllAccepted() {
  const absl::MutexLock lock(mutex_);
  uint64_t job_id = 0;
  for (size_t run = 0; run < runs_.size(); ++run) job_id = WaitFor(run, &Run::accepted).job_id;
  return job_id;
}

const client::JobResult& Pipeline::WaitFor(size_t run) {
  const absl::MutexLock lock(mutex_);
  return WaitFor(run, &Run::finished).gatherer.result();
}

Pipeline::Run& Pipeline::WaitFor(size_t run, bool Run::* flag) {
  const auto ready = [&] { return broken_ || runs_[run].*flag; };
  mutex_.AwaitWithTimeout(absl::Condition(&ready), absl::Minutes(1));
  if (runs_[run].*flag) return runs_[run];
  throw std::runtime_error(broken_ ? "the stream of runs broke" : "a job hangs");
}

void Pipeline::Read() {
  for (v1::JobEvents events; stream_->Receive(events);) {
    const absl::MutexLock lock(mutex_);
    for (const v1::JobEvent& event : events.events()) {
      Run& run = runs_.at(event.tag());
      run.accepted = true;
      run.job_id = event.job_id();
      run.finished = run.gatherer.Add(event);
    }
  }
  const absl::MutexLock lock(mutex_);
  broken_ = true;
}

}  // namespace weft::test
