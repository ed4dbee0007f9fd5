#include "client/transport/ring_client.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <limits>

#include "base/side_socket.h"
#include "base/spinner.h"

namespace weft::client {
namespace {

using local::Failure;
using local::Fallible;
using local::RingChannel;

constexpr int kGreetingSeconds = 2;
constexpr size_t kMaxIdleChannels = 4;
constexpr size_t kMaxMessageBytes = std::numeric_limits<int>::max();

#define WEFT_METHOD_NAME(method, response) #method,
constexpr std::string_view kRingMethods[] = {WEFT_RING_METHODS(WEFT_METHOD_NAME)};

}  // namespace

RingClient::RingClient(std::string side_socket, std::string_view token)
    : side_socket_(std::move(side_socket)),
      greeting_(local::MakeGreeting(local::GreetingHeader::Purpose::kRings, token)) {}

std::unique_ptr<RingCall> RingClient::Start(std::string_view method) {
  if (!std::ranges::contains(kRingMethods, method)) return nullptr;
  std::unique_ptr<RingChannel> channel = TakeIdleChannel();
  if (channel == nullptr) channel = Connect();
  const std::scoped_lock lock(mutex_);
  if (channel == nullptr || closed_) return nullptr;
  channel->Queue(local::kOpen, [&](std::string& bytes) { bytes += method; });
  std::unique_ptr<RingCall> call(new RingCall(*this, std::move(channel)));
  calls_.insert(call.get());
  return call;
}

void RingClient::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  // Closing alone would not do while a forked child has the descriptor.
  for (const auto& channel : idle_) shutdown(channel->fd(), SHUT_RDWR);
  idle_.clear();
  for (RingCall* call : calls_) call->Cancel();
}

std::unique_ptr<RingChannel> RingClient::TakeIdleChannel() {
  const std::scoped_lock lock(mutex_);
  while (!idle_.empty()) {
    std::unique_ptr<RingChannel> channel = std::move(idle_.back());
    idle_.pop_back();
    pollfd hung_up = {channel->fd(), POLLRDHUP};
    if (poll(&hung_up, 1, 0) == 0) return channel;
  }
  return nullptr;
}

std::unique_ptr<RingChannel> RingClient::Connect() const {
  Fallible<local::Greeted> greeted = local::Greet(side_socket_, greeting_, kGreetingSeconds);
  if (!greeted) return nullptr;
  return RingChannel::Join(std::move(greeted->socket), greeted->answer, kMaxMessageBytes)
      .value_or(nullptr);
}

RingCall::RingCall(RingClient& client, std::unique_ptr<RingChannel> channel)
    : client_(client), channel_(std::move(channel)), doorbell_(*channel_) {}

RingCall::~RingCall() {
  const std::scoped_lock lock(client_.mutex_);
  client_.calls_.erase(this);
  if (ending_ && ending_->has_value() && !cancelled_ && channel_->queued_bytes() == 0 &&
      client_.idle_.size() < kMaxIdleChannels) {
    client_.idle_.push_back(std::move(channel_));
  } else {
    Cancel();
  }
}

void RingCall::Cancel() {
  cancelled_ = true;
  stopped_ = true;
  shutdown(channel_->fd(), SHUT_RDWR);
}

void RingCall::Send(local::CallFrame kind, absl::FunctionRef<void(std::string&)> append) {
  const std::scoped_lock lock(sending_);
  try {
    channel_->Queue(kind, append);
  } catch (const std::bad_alloc&) {
    Cancel();  // Part of a frame is queued, so the daemon would misread all that follows.
    throw;
  }
  FlushLocked();
}

bool RingCall::Flush() {
  if (!unsent_) return true;
  // The flag is also set while another thread flushes, so only its value under the lock is final.
  const std::scoped_lock lock(sending_);
  if (unsent_) FlushLocked();
  return !unsent_;
}

void RingCall::FlushLocked() {
  if (cancelled_) return;
  // This is set first, so that a reader which the daemon wakes for more room sees it.
  unsent_ = true;
  const Fallible<bool> remain = channel_->Flush();
  if (!remain) stopped_ = true;
  unsent_ = remain.value_or(false);
}

bool RingCall::AwaitSent(Deadline deadline) {
  while (!stopped()) {
    const uint64_t rings = doorbell_.rings();
    if (Flush()) break;
    if (!doorbell_.WaitPast(rings, deadline)) return false;
  }
  return true;
}

bool RingCall::Look() {
  if (ending_) return true;
  if (response_ && !cancelled_) return true;
  // Frames that the daemon sent before it hung up still count, so this is read before the ring.
  const bool closed = doorbell_.closed();
  Pop();
  const Fallible<std::optional<RingChannel::Frame>> frame = channel_->Next();
  if (cancelled_) {
    ending_ = Failure(absl::StatusCode::kCancelled, "the call was cancelled");
  } else if (!frame) {
    ending_ = std::unexpected(frame.error());
  } else if (*frame && (*frame)->kind == local::kResponse) {
    response_ = (*frame)->bytes;
    return true;
  } else if (*frame) {
    ending_ = std::string((*frame)->bytes);
  } else if (closed) {
    ending_ = Failure(absl::StatusCode::kUnavailable,
                      "no daemon answers at " + client_.side_socket_ +
                          ": it closed the connection\n  check that weftd is running");
  } else {
    return false;
  }
  stopped_ = true;
  return true;
}

bool RingCall::Spin(Deadline deadline) {
  local::Spinner spinner;
  Deadline now = Deadline::clock::now();
  channel_->Wake();
  for (spinner.NoteWork(now); spinner.Spins(now) && now < deadline; now = Deadline::clock::now()) {
    if (channel_->Arrived()) return true;
    Flush();
    spinner.Pause(now);
  }
  return false;
}

bool RingCall::AwaitResponse(Deadline deadline, Waiting waiting) {
  while (!Look()) {
    if (waiting == Waiting::kSpinFirst && Spin(deadline)) continue;
    const uint64_t rings = doorbell_.rings();
    Flush();
    channel_->Sleep();
    if (!channel_->Arrived() && !doorbell_.WaitPast(rings, deadline)) return false;
  }
  return true;
}

bool RingCall::Rest() {
  Flush();
  channel_->Sleep();
  return !Look();
}

}  // namespace weft::client
