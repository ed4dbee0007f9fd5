// The handlers of the RPCs that start, watch and control jobs.

#include <chrono>
#include <list>

#include "server/daemon/rpc/handlers.h"
#include "server/daemon/rpc/shared_memory.h"

namespace weft::api {
namespace {

using Extent = JobFeed::Extent;

// A call that starts or follows jobs, and writes their events. Kept jobs' events come from feeds,
// and other jobs' events go through the stream's own log.
class JobStream : public Handler, private JobOwner {
 public:
  JobStream(Tenant& tenant, std::shared_ptr<Responder<v1::JobEvents>> call)
      : tenant_(tenant), call_(std::move(call)) {}

  ~JobStream() override {
    ReleaseUntil(log_.end());  // A job that is left to finish mustn't wait for a reader.
    if (owned_jobs_ > 0) tenant_.jobs().Disown(*this);
  }

  void Advance() final {
    const bool written = call_->Written();
    if (written) ReleaseUntil(cursor_.event);
    const bool more_to_come = StartJobs();
    if (!written) return;
    const bool has_own = cursor_.event < due_;
    if (!followed_.empty() && (!has_own || !std::exchange(fed_last_, false))) {
      absl::StatusOr<v1::JobEvents> fed = ReadFeeds();
      if (!fed.ok()) return call_->Finish(fed.status());
      fed_last_ = !fed->events().empty();
      if (fed_last_) return call_->Write(*std::move(fed));
    }
    if (has_own) return call_->Write(log_.Pack(cursor_, log_.end()));
    if (!more_to_come) call_->Finish(absl::OkStatus());
  }

  bool HasUnsent() const final { return !all_written() || !call_->Written(); }

 protected:
  // Starts the jobs that may start now. Returns whether the stream has more events to wait for.
  virtual bool StartJobs() = 0;

  // If an earlier job has the same idempotency key, follows that job and returns true.
  bool FollowRepeat(const v1::RunOptions& options, Extent if_detached) {
    const std::optional<JobId> job = tenant_.jobs().FindKey(options.idempotency_key());
    if (job)
      Follow(Number(*job), {options.detached() ? if_detached : Extent::kAll, 0, options.tag()});
    return job.has_value();
  }

  void Start(absl::StatusOr<JobOrder>&& order, uint64_t tag, Extent if_detached) {
    const absl::Status status = order.ok() ? tenant_.jobs().CheckNew(*order) : order.status();
    if (status.ok() && order->kept()) {
      const Extent extent = order->detached ? if_detached : Extent::kAll;
      const uint64_t bytes = order->run->bytes;
      return Follow(Number(tenant_.jobs().StartKept(*std::move(order))), {extent, 0, tag}, bytes);
    }
    ++owned_jobs_;
    if (!status.ok()) {
      return OnEvent({.tag = tag, .what = Event::Finished{{JobState::kRefused, status}}});
    }
    open_bytes_ += order->run->bytes;
    tenant_.jobs().Start(*std::move(order), *this);
  }

  // Fails the call if there is no such job.
  void Follow(uint64_t job, const JobFeed::Options& options, uint64_t bytes = 0) {
    absl::StatusOr<std::unique_ptr<JobFeed>> feed = tenant_.jobs().Follow(job, options, call_);
    if (!feed.ok()) return call_->Finish(feed.status());
    followed_.push_back({*std::move(feed), bytes});
    open_bytes_ += bytes;
    call_->Wake();
  }

  Tenant& tenant() const { return tenant_; }
  // The jobs whose last events haven't been written, and the bytes of their inputs and outputs.
  uint64_t open_jobs() const { return owned_jobs_ + followed_.size(); }
  uint64_t open_bytes() const { return open_bytes_; }
  bool all_written() const { return log_.begin() == log_.end(); }

 private:
  struct Followed {
    std::unique_ptr<JobFeed> feed;
    uint64_t bytes = 0;
  };

  // A write can cost more than a small job, so `accepted` waits a moment for the job's next event.
  void OnEvent(Event&& event) final {
    constexpr absl::Duration kLongestWait = absl::Microseconds(500);
    const bool may_wait = std::holds_alternative<Event::Accepted>(event.what);
    log_.Push(std::move(event));
    if (!may_wait) return MakeAllDue();
    if (accepted_timer_) return;
    accepted_timer_ = tenant_.loop().After(kLongestWait, [this] {
      accepted_timer_ = nullptr;
      if (cursor_.event < log_.end()) MakeAllDue();
    });
  }

  // Waking, rather than writing, lets the events that are ready together share a write.
  void MakeAllDue() {
    if (cursor_.event >= due_) call_->Wake();
    due_ = log_.end();
  }

  absl::StatusOr<v1::JobEvents> ReadFeeds() {
    // One feed can nearly fill a response.
    constexpr size_t kEnoughBytes = 256 << 10;
    v1::JobEvents all;
    size_t bytes = 0;
    for (auto at = followed_.begin(); at != followed_.end() && bytes < kEnoughBytes;) {
      WEFT_ASSIGN_OR_RETURN(v1::JobEvents next, at->feed->Next());
      bytes += next.ByteSizeLong();
      for (v1::JobEvent& event : *next.mutable_events()) *all.add_events() = std::move(event);
      if (!at->feed->done()) {
        ++at;
        continue;
      }
      open_bytes_ -= at->bytes;
      at = followed_.erase(at);
      call_->Wake();
    }
    return all;
  }

  void ReleaseUntil(uint64_t end) {
    for (; log_.begin() < end; log_.Pop()) {
      const Event& event = log_[log_.begin()];
      if (const auto* emit = std::get_if<Event::Emit>(&event.what)) {
        tenant_.engine().AcknowledgeEmit(event.job, emit->bytes.size());
      } else if (const auto* finished = std::get_if<Event::Finished>(&event.what)) {
        --owned_jobs_;
        open_bytes_ -= finished->run_bytes;
      }
    }
  }

  Tenant& tenant_;
  const std::shared_ptr<Responder<v1::JobEvents>> call_;
  EventLog log_;
  EventLog::Cursor cursor_;  // The end of the last write.
  uint64_t due_ = 0;         // The events before this one are to be written.
  EventLoop::Handle accepted_timer_;
  std::list<Followed> followed_;
  bool fed_last_ = false;  // The feeds and the log take turns.
  uint64_t owned_jobs_ = 0;
  uint64_t open_bytes_ = 0;
};

class WatchStream final : public JobStream {
 public:
  WatchStream(Tenant& tenant, const CallPtr<v1::WatchJobRequest, v1::JobEvents>& call)
      : JobStream(tenant, call) {
    const v1::WatchJobRequest request = *call->Read();
    Follow(request.id(), {.after_sequence = request.after_sequence()});
  }

 private:
  bool StartJobs() override { return open_jobs() > 0; }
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
    if (windows == 1 && open_jobs() > 0 && tenant().quota_checks().IsBusy()) return false;
    return open_jobs() < windows * kWindowJobs && open_bytes() < windows * kWindowBytes;
  }

  bool StartJobs() override {
    if (Within(1)) windows_ = 1;
    while (Within(windows_)) {
      std::optional<v1::RunRequest> request = call_->Read();
      if (!request) return open_jobs() > 0 || !call_->ReadAll();
      Take(*std::move(request));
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

  void Take(v1::RunRequest&& request) {
    constexpr Extent kIfDetached = Extent::kAcceptedAndFinished;
    const uint64_t tag = request.options().tag();
    // Dispatch has already counted the first request against the rate limit.
    if (!std::exchange(first_, false)) {
      absl::Status allowed = tenant().quota_checks().TakeRequest();
      if (!allowed.ok()) return Start(std::move(allowed), tag, kIfDetached);
    }
    if (!FollowRepeat(request.options(), kIfDetached)) Start(Order(request), tag, kIfDetached);
  }

  absl::StatusOr<JobOrder> Order(v1::RunRequest& request) {
    WEFT_ASSIGN_OR_RETURN(RunnableGraph* const graph, tenant().graphs().Find(request.graph_id()));
    return OrderRun(tenant(), *graph, std::move(*request.mutable_options()));
  }

  const CallPtr<v1::RunRequest, v1::JobEvents> call_;
  bool first_ = true;
  uint64_t windows_ = 1;
  EventLoop::Handle stall_timer_;
  bool stalled_ = false;  // No request was taken since the timer was set.
};

class SubmitStream final : public JobStream {
 public:
  SubmitStream(Tenant& tenant, CallPtr<v1::SubmitRequest, v1::JobEvents> call,
               v1::RunOptions options)
      : JobStream(tenant, call), call_(std::move(call)), options_(std::move(options)) {}

  bool Repeats() { return started_ = FollowRepeat(options_, Extent::kAccepted); }

  void OnBuilt(absl::StatusOr<GraphCatalog::Built> built) {
    // A submission with the same key may have finished compiling first.
    if (call_->Ended() || Repeats()) return;
    if (!built.ok()) return call_->Finish(built.status());
    const uint64_t tag = options_.tag();
    absl::StatusOr<JobOrder> order = OrderRun(tenant(), *built->graph, std::move(options_));
    if (order.ok()) {
      order->kernels_compiled = built->kernels_compiled;
      order->received_ns = received_.count();
    }
    Start(std::move(order), tag, Extent::kAccepted);
    started_ = true;
  }

 private:
  bool StartJobs() override { return !started_ || open_jobs() > 0; }

  const CallPtr<v1::SubmitRequest, v1::JobEvents> call_;
  v1::RunOptions options_;
  const std::chrono::nanoseconds received_ = std::chrono::steady_clock::now().time_since_epoch();
  bool started_ = false;
};

}  // namespace

HandlerOr Serve(Tenant& tenant, CallPtr<v1::RunRequest, v1::JobEvents> call) {
  return std::make_shared<RunStream>(tenant, std::move(call));
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::SubmitRequest, v1::JobEvents> call) {
  v1::SubmitRequest request = *call->Read();
  auto stream = std::make_shared<SubmitStream>(tenant, std::move(call),
                                               std::move(*request.mutable_options()));
  if (stream->Repeats()) return stream;
  tenant.graphs().Build(std::move(*request.mutable_graph()), SessionId::kNone, stream,
                        [stream = stream.get()](absl::StatusOr<GraphCatalog::Built> built) {
                          stream->OnBuilt(std::move(built));
                        });
  return stream;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::WatchJobRequest, v1::JobEvents> call) {
  return std::make_shared<WatchStream>(tenant, call);
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::SuspendJobRequest, v1::JobInfo> call) {
  tenant.jobs().Suspend(call->Read()->id(), call);
  return nullptr;
}

HandlerOr Serve(Tenant& tenant, CallPtr<v1::ResumeJobRequest, v1::JobInfo> call) {
  tenant.jobs().Resume(call->Read()->id(), call);
  return nullptr;
}

}  // namespace weft::api
