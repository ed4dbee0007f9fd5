#include "server/daemon/engine/process_worker.h"

#include <utility>

namespace weft {
namespace {

constexpr int kMessagesAtOnce = 64;
constexpr uint32_t kMessagesAFlush = 16;
// Each message from a worker can lead to more for it. So one that leaves this much unread is not
// listened to until it catches up.
constexpr uint64_t kMaxUnreadBytes = 4 << 20;

class ProcessWorker final : public Worker, public std::enable_shared_from_this<ProcessWorker> {
 public:
  ProcessWorker(EventLoop& loop, FreshWorker fresh, const SchedulerClient::Descriptors& turns,
                Listener listener)
      : loop_(loop), fresh_(std::move(fresh)), listener_(std::move(listener)) {
    fresh_.channel.Queue(to_worker::TakePage{turns.devices}, turns.page.get());
    fresh_.channel.Queue(to_worker::TakeBell{}, turns.bell.get());
    Flush();
    reading_ = loop_.Watch(fresh_.channel.rings(),
                           [this](const absl::Status& socket) { return Poll(socket); });
  }

  void Send(const ToWorker& message, int fd) override {
    fresh_.channel.Queue(message, fd);
    // The device needn't stand idle while the rest of a burst of jobs is taken in.
    if (++unflushed_ % kMessagesAFlush == 0) fresh_.channel.Flush().IgnoreError();
    if (unflushed_ > 1) return;
    loop_.Post([this, alive = weak_from_this()] {
      if (!alive.expired()) Flush();
    });
  }

  void Admit(IdVector<KernelId, KernelCode>& code, uint64_t largest_emit_bytes) override {
    fresh_.channel.rings().AllowIncoming(kMaxReportBytes + largest_emit_bytes);
    fresh_.process->Admit(code);
  }
  void Kill() override { fresh_.process->process().Kill(); }
  int pid() const override { return *fresh_.listing; }

 private:
  // Poll sends whatever doesn't fit now, and notices any error.
  void Flush() {
    unflushed_ = 0;
    fresh_.channel.Flush().IgnoreError();
  }

  bool Poll(const absl::Status& socket) {
    ChannelToWorker& channel = fresh_.channel;
    const uint64_t queued = channel.queued_bytes();
    absl::Status status = channel.Flush().status();
    // A worker that has closed its end may have left messages in the ring.
    if (absl::IsUnavailable(status)) status = absl::OkStatus();
    const bool listens = channel.queued_bytes() <= kMaxUnreadBytes || !socket.ok();
    bool worked = channel.queued_bytes() < queued || (listens && channel.rings().Arrived());
    for (int count = 0; status.ok() && listens && count < kMessagesAtOnce; ++count) {
      auto next = channel.Next();
      status = next.status();
      if (!next.ok() || !*next) break;
      worked = true;
      listener_.on_message((*next)->message);
    }
    if (!worked) status.Update(socket);
    if (!status.ok()) Lose(status);
    return worked;
  }

  // The process may have closed the channel and lived on. Its kernels stop only when it is gone.
  void Lose(const absl::Status& why) {
    listener_.on_lost(absl::IsUnavailable(why) ? absl::OkStatus()
                                               : absl::AbortedError("it sent a malformed message"));
    reading_ = loop_.WhenReady(fresh_.process->process().pidfd(), /*for_writing=*/false, [this] {
      const Subprocess::Exit exit = fresh_.process->process().Wait();
      const std::string limit = fresh_.process->broken_limit();
      std::exchange(listener_.on_exit, nullptr)(limit.empty() ? exit.Describe() : limit);
    });
  }

  EventLoop& loop_;
  FreshWorker fresh_;
  Listener listener_;
  uint32_t unflushed_ = 0;  // The messages since the last Flush. If there are any, one is posted.
  EventLoop::Handle reading_;
};

}  // namespace

StartWorker ProcessWorkers(EventLoop& loop, SpareWorkers& spares, SchedulerClient& scheduler_client,
                           std::filesystem::path cache_directory) {
  return [&, directory = std::move(cache_directory)](
             Worker::Listener listener) -> absl::StatusOr<std::shared_ptr<Worker>> {
    WEFT_ASSIGN_OR_RETURN(FreshWorker fresh, spares.Take());
    WEFT_RETURN_IF_ERROR(fresh.channel.status());
    fresh.process->Assign(directory);
    WEFT_ASSIGN_OR_RETURN(const SchedulerClient::Descriptors turns, scheduler_client.Admit());
    return std::make_shared<ProcessWorker>(loop, std::move(fresh), turns, std::move(listener));
  };
}

}  // namespace weft
