// Starting jobs and streaming their events; getting, listing, watching and cancelling them.

#include "server/api/handlers.h"

namespace weft::api {
namespace {

// A call that starts jobs and writes their events.
class JobStream : public Handler, private JobOwner {
 public:
  JobStream(Tenant& tenant, std::shared_ptr<Responder<v1::JobEvents>> call)
      : tenant_(tenant), call_(std::move(call)) {}

  ~JobStream() override {
    ReleaseUntil(log_.end());  // A job that is left to finish mustn't wait for a reader.
    if (open_jobs_ > 0) Disown();
  }

  void Advance() final {
    const bool written = call_->Written();
    if (written) ReleaseUntil(cursor_.event);
    const bool more_to_come = StartJobs();
    if (!written) return;
    if (cursor_.event < log_.end()) return call_->Write(log_.Pack(cursor_));
    if (!more_to_come) call_->Finish(absl::OkStatus());
  }

 protected:
  // Starts those that may start now. Returns whether the stream has more events to wait for.
  virtual bool StartJobs() = 0;

  void Start(absl::StatusOr<JobOrder> order, uint64_t tag) {
    ++open_jobs_;
    if (!order.ok()) {
      return OnEvent({.tag = tag, .what = Event::Finished{{JobState::kRefused, order.status()}}});
    }
    open_bytes_ += order->run->bytes;
    tenant_.jobs().Start(*std::move(order), *this);
  }

  // The stream hears no more of its jobs.
  void Disown() {
    tenant_.jobs().Disown(*this);
    open_jobs_ = 0;
  }

  Tenant& tenant() const { return tenant_; }
  // The jobs whose last events haven't been written, and the bytes of their inputs and outputs.
  uint64_t open_jobs() const { return open_jobs_; }
  uint64_t open_bytes() const { return open_bytes_; }
  bool all_written() const { return log_.begin() == log_.end(); }

 private:
  // Waking, rather than writing, lets the events that are ready together share a write.
  void OnEvent(Event event) final {
    if (cursor_.event == log_.end()) call_->Wake();
    log_.Push(std::move(event));
  }

  void ReleaseUntil(uint64_t end) {
    for (; log_.begin() < end; log_.Pop()) {
      const Event& event = log_[log_.begin()];
      if (const auto* emit = std::get_if<Event::Emit>(&event.what)) {
        tenant_.engine().AcknowledgeEmit(event.job, emit->bytes.size());
      } else if (const auto* finished = std::get_if<Event::Finished>(&event.what)) {
        --open_jobs_;
        open_bytes_ -= finished->run_bytes;
      }
    }
  }

  Tenant& tenant_;
  const std::shared_ptr<Responder<v1::JobEvents>> call_;
  EventLog log_;
  EventLog::Cursor cursor_;  // The end of the last write.
  uint64_t open_jobs_ = 0;
  uint64_t open_bytes_ = 0;
};

class RunStream final : public JobStream {
 public:
  RunStream(Tenant& tenant, CallPtr<v1::RunRequest, v1::JobEvents> call)
      : JobStream(tenant, call), call_(std::move(call)) {}

 private:
  static constexpr uint64_t kWindowJobs = 256;
  static constexpr uint64_t kWindowBytes = 1 << 30;
  static constexpr uint64_t kMaxWindows = 256;
  static constexpr absl::Duration kStall = absl::Milliseconds(10);

  bool Within(uint64_t windows) const {
    return open_jobs() < windows * kWindowJobs && open_bytes() < windows * kWindowBytes;
  }

  bool StartJobs() override {
    if (Within(1)) windows_ = 1;
    while (Within(windows_)) {
      std::optional<v1::RunRequest> request = call_->Read();
      if (!request) return open_jobs() > 0 || !call_->ReadAll();
      const uint64_t tag = request->options().tag();
      Start(Order(*request), tag);
      stalled_ = false;
    }
    if (!stall_timer_ && windows_ < kMaxWindows && call_->HasUnread()) {
      stalled_ = true;
      stall_timer_ = tenant().loop().After(kStall, [this] { OnStallTimer(); });
    }
    return true;
  }

  // The jobs in a full window may all wait for a signal that only a later request can give.
  void OnStallTimer() {
    if (stalled_ && all_written() && tenant().jobs().AnyWaiting()) ++windows_;
    call_->Wake();
    stall_timer_ = nullptr;
  }

  absl::StatusOr<JobOrder> Order(v1::RunRequest& request) {
    WEFT_ASSIGN_OR_RETURN(RunnableGraph* const graph, tenant().graphs().Find(request.graph_id()));
    return graph->Order(std::move(*request.mutable_options()));
  }

  const CallPtr<v1::RunRequest, v1::JobEvents> call_;
  uint64_t windows_ = 1;
  EventLoop::Handle stall_timer_;
  bool stalled_ = false;  // No request was taken since the timer was set.
};

class SubmitStream final : public JobStream {
 public:
  SubmitStream(Tenant& tenant, CallPtr<v1::SubmitRequest, v1::JobEvents> call,
               v1::RunOptions options)
      : JobStream(tenant, call), call_(std::move(call)), options_(std::move(options)) {}

  void OnBuilt(absl::StatusOr<GraphCatalog::Built> built) {
    if (!built.ok()) return call_->Finish(built.status());
    if (call_->Ended()) return;
    const uint64_t tag = options_.tag();
    absl::StatusOr<JobOrder> order = built->graph->Order(std::move(options_));
    if (order.ok()) order->kernels_compiled = built->kernels_compiled;
    const bool detached = order.ok() && order->detached;
    Start(std::move(order), tag);
    if (detached) Disown();
    started_ = true;
  }

 private:
  bool StartJobs() override { return !started_ || open_jobs() > 0; }

  const CallPtr<v1::SubmitRequest, v1::JobEvents> call_;
  v1::RunOptions options_;
  bool started_ = false;
};

}  // namespace

HandlerPtr Serve(Tenant& tenant, CallPtr<v1::RunRequest, v1::JobEvents> call) {
  return std::make_shared<RunStream>(tenant, std::move(call));
}

HandlerPtr Serve(Tenant& tenant, CallPtr<v1::SubmitRequest, v1::JobEvents> call) {
  v1::SubmitRequest request = *call->Read();
  auto stream = std::make_shared<SubmitStream>(tenant, std::move(call),
                                               std::move(*request.mutable_options()));
  tenant.graphs().Build(std::move(*request.mutable_graph()), SessionId::kNone, stream,
                        [stream = stream.get()](absl::StatusOr<GraphCatalog::Built> built) {
                          stream->OnBuilt(std::move(built));
                        });
  return stream;
}

absl::StatusOr<v1::JobInfo> Answer(Tenant& tenant, const v1::GetJobRequest& request) {
  return tenant.jobs().Describe(request.id());
}

absl::StatusOr<v1::ListJobsResponse> Answer(Tenant& tenant, const v1::ListJobsRequest& request) {
  return tenant.jobs().List(request.after_id());
}

HandlerPtr Serve(Tenant& tenant, CallPtr<v1::WatchJobRequest, v1::JobEvents> call) {
  const uint64_t id = call->Read()->id();
  return tenant.jobs().Watch(id, std::move(call));
}

HandlerPtr Serve(Tenant& tenant, CallPtr<v1::CancelJobRequest, v1::JobInfo> call) {
  const uint64_t id = call->Read()->id();
  tenant.jobs().Cancel(id, std::move(call));
  return nullptr;
}

}  // namespace weft::api
