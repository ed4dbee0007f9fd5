#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <optional>
#include <unordered_set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "base/ring_calls.h"
#include "base/ring_channel.h"
#include "base/side_socket.h"
#include "base/spinner.h"
#include "client/transport/error.h"
#include "client/transport/transport.h"

namespace weft::client {
namespace {

using local::RingChannel;
using local::Spinner;

constexpr int kGreetingSeconds = 2;
constexpr size_t kMaxIdleChannels = 4;
constexpr size_t kMaxMessageBytes = std::numeric_limits<int>::max();

#define WEFT_METHOD_NAME(method, response) #method,
constexpr std::string_view kRingMethods[] = {WEFT_RING_METHODS(WEFT_METHOD_NAME)};

// Lets a writing and a reading thread both sleep on a channel's one socket: one of them polls it,
// and wakes the other.
class Doorbell {
 public:
  explicit Doorbell(RingChannel& channel) : channel_(channel) {}

  // Counts wake-ups. Read it before the last check of the ring, and pass it to WaitPast.
  uint64_t rings() const { return rings_.load(); }
  bool closed() const { return closed_.load(); }

  void WaitPast(uint64_t rings) {
    {
      const absl::MutexLock lock(mutex_);
      while (rings_ == rings && polled_) rang_.Wait(&mutex_);
      if (rings_ != rings || closed_) return;
      polled_ = true;
    }
    pollfd socket = {channel_.fd(), POLLIN};
    poll(&socket, 1, -1);
    if (!channel_.ReadSocket().ok()) closed_ = true;
    const absl::MutexLock lock(mutex_);
    polled_ = false;
    ++rings_;
    rang_.SignalAll();
  }

 private:
  RingChannel& channel_;
  std::atomic<uint64_t> rings_ = 0;
  std::atomic<bool> closed_ = false;
  absl::Mutex mutex_;
  absl::CondVar rang_;
  bool polled_ ABSL_GUARDED_BY(mutex_) = false;
};

// Each call has a channel to itself, so none holds up another, and breaking one is closing its
// socket.
class RingTransport final : public Transport {
 public:
  RingTransport(std::string side_socket, std::string_view token)
      : side_socket_(std::move(side_socket)),
        greeting_(local::MakeGreeting(local::GreetingHeader::Purpose::kRings, token)) {}

  std::unique_ptr<Call> Start(const Method& method, absl::Duration timeout) override {
    if (timeout != absl::InfiniteDuration()) return nullptr;
    if (!std::ranges::contains(kRingMethods, method.name)) return nullptr;
    std::unique_ptr<RingChannel> channel = TakeIdleChannel();
    if (channel == nullptr) channel = Connect();
    const absl::MutexLock lock(mutex_);
    if (channel == nullptr || closed_) return nullptr;
    auto call = std::make_unique<RingCall>(*this, std::move(channel), method);
    calls_.insert(call.get());
    return call;
  }

  void Close() override {
    const absl::MutexLock lock(mutex_);
    closed_ = true;
    idle_.clear();
    for (Call* call : calls_) call->Cancel();
  }

 private:
  class RingCall final : public Call {
   public:
    RingCall(RingTransport& transport, std::unique_ptr<RingChannel> channel, const Method& method)
        : transport_(transport),
          channel_(std::move(channel)),
          method_(method),
          doorbell_(*channel_) {
      channel_->Queue(local::kOpen, [&](std::string& bytes) { bytes += method.name; });
      if (method.streams_requests) channel_->Flush().IgnoreError();
    }

    ~RingCall() override {
      const absl::MutexLock lock(transport_.mutex_);
      transport_.calls_.erase(this);
      if (ended_cleanly_ && !cancelled_ && channel_->queued_bytes() == 0 &&
          transport_.idle_.size() < kMaxIdleChannels) {
        transport_.idle_.push_back(std::move(channel_));
      } else {
        // Closing alone would not do while a forked child has the descriptor.
        shutdown(channel_->fd(), SHUT_RDWR);
      }
    }

    bool Write(const Message& request, Then then) override {
      // Where there is only one response, anything from the daemon is the call's end.
      if (ended_ || cancelled_ || (!method_.streams_responses && channel_->Arrived())) return false;
      channel_->Queue(then == Then::kClose ? local::kLastRequest : local::kRequest,
                      [&](std::string& bytes) { too_large_ = !request.AppendToString(&bytes); });
      if (too_large_) Cancel();
      return Flush();
    }

    void CloseWrites() override {
      channel_->Queue(local::kNoMoreRequests, [](std::string&) {});
      Flush();
    }

    bool Read(Message& response) override {
      const std::optional<std::string_view> bytes = NextResponse();
      if (!bytes) return false;
      if (response.ParseFromString(*bytes)) return true;
      End(absl::InternalError("the daemon sent a malformed response"));
      return false;
    }

    absl::Status Finish() override {
      while (NextResponse()) {
      }
      return status_;
    }

    void Cancel() override {
      cancelled_ = true;
      shutdown(channel_->fd(), SHUT_RDWR);
    }

   private:
    bool Flush() {
      while (!cancelled_ && !doorbell_.closed()) {
        const uint64_t rings = doorbell_.rings();
        const absl::StatusOr<bool> remain = channel_->Flush();
        if (!remain.ok() || !*remain) return remain.ok();
        doorbell_.WaitPast(rings);
      }
      return false;
    }

    void End(absl::Status status) {
      status_ = std::move(status);
      ended_ = true;
    }

    std::optional<std::string_view> NextResponse() {
      while (!ended_) {
        const bool closed = doorbell_.closed();
        const absl::StatusOr<std::optional<RingChannel::Frame>> frame = channel_->Next();
        if (too_large_) {
          End(absl::ResourceExhaustedError("a request can't be over 2 GiB"));
        } else if (cancelled_) {
          End(absl::CancelledError("the call was cancelled"));
        } else if (!frame.ok()) {
          End(frame.status());
        } else if (*frame && (*frame)->kind == local::kResponse) {
          return (*frame)->bytes;
        } else if (*frame) {
          v1::Error error;
          ended_cleanly_ = error.ParseFromString((*frame)->bytes);
          End((*frame)->bytes.empty() ? absl::OkStatus() : ToStatus(error));
        } else if (closed) {
          End(absl::UnavailableError(
              absl::StrCat("no daemon answers at ", transport_.side_socket_,
                           ": it closed the connection\n  check that weftd is running")));
        } else {
          WaitForBytes();
        }
      }
      return std::nullopt;
    }

    void WaitForBytes() {
      Spinner spinner;
      Spinner::Clock::time_point now = Spinner::Clock::now();
      channel_->Wake();
      for (spinner.NoteWork(now); spinner.Spins(now); now = Spinner::Clock::now()) {
        if (channel_->Arrived()) return;
        spinner.Pause(now);
      }
      const uint64_t rings = doorbell_.rings();
      channel_->Sleep();
      if (!channel_->Arrived()) doorbell_.WaitPast(rings);
    }

    RingTransport& transport_;
    std::unique_ptr<RingChannel> channel_;
    const Method method_;
    Doorbell doorbell_;
    std::atomic<bool> cancelled_ = false;
    std::atomic<bool> too_large_ = false;
    std::atomic<bool> ended_ = false;
    // Only the reading thread uses these.
    absl::Status status_;
    bool ended_cleanly_ = false;  // If so, the channel can carry another call.
  };

  std::unique_ptr<RingChannel> TakeIdleChannel() {
    const absl::MutexLock lock(mutex_);
    while (!idle_.empty()) {
      std::unique_ptr<RingChannel> channel = std::move(idle_.back());
      idle_.pop_back();
      pollfd hung_up = {channel->fd(), POLLRDHUP};
      if (poll(&hung_up, 1, 0) == 0) return channel;
    }
    return nullptr;
  }

  // Whatever the reason for a failure, gRPC either does without rings or says what is wrong.
  std::unique_ptr<RingChannel> Connect() const {
    absl::StatusOr<local::Greeted> greeted =
        local::Greet(side_socket_, greeting_, kGreetingSeconds);
    if (!greeted.ok()) return nullptr;
    return RingChannel::Join(std::move(greeted->socket), greeted->answer, kMaxMessageBytes)
        .value_or(nullptr);
  }

  const std::string side_socket_;
  const std::string greeting_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<RingChannel>> idle_ ABSL_GUARDED_BY(mutex_);
  std::unordered_set<Call*> calls_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

std::unique_ptr<Transport> MakeRingTransport(std::string side_socket, std::string_view token) {
  return std::make_unique<RingTransport>(std::move(side_socket), token);
}

}  // namespace weft::client
