#include "server/daemon/rpc/ring_calls.h"

#include <sys/socket.h>

#include <algorithm>
#include <new>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/ring_calls.h"
#include "server/daemon/rpc/dispatch.h"
#include "server/daemon/rpc/requests.h"
#include "server/daemon/tenant/errors.h"

namespace weft::local {

// The part of a ring call that doesn't depend on its message types.
class RingCall : public std::enable_shared_from_this<RingCall> {
 public:
  explicit RingCall(RingCalls& calls) : calls_(&calls), loop_(calls.caller_.tenant->loop()) {}
  virtual ~RingCall() = default;

  bool ended() const { return calls_ == nullptr; }
  virtual bool has_request() const = 0;
  virtual absl::Status TakeRequest(std::string_view bytes) = 0;
  void CloseRequests() { closed_ = true; }
  bool closed() const { return closed_; }

  void RunHandler() {
    const std::shared_ptr<RingCall> self = shared_from_this();
    if (!ended() && !served_ && CanStart()) {
      served_ = true;
      handler_ = Start(calls_->caller_);
    }
    if (!served_ && closed_) End(absl::InvalidArgumentError("the call came with no request"));
    if (ended()) return handler_.reset();
    if (handler_) handler_->Advance();
  }

  // The handler may be the caller, so it is destroyed later, by RunHandler.
  void End(const absl::Status& status) {
    if (ended()) return;
    v1::Error error;
    if (!status.ok()) api::FromStatus(status, error);
    std::exchange(calls_, nullptr)->Send(kStatus, error);
    RunHandlerSoon();
  }

  void Abandon() {
    calls_ = nullptr;
    handler_.reset();
  }

 protected:
  virtual bool CanStart() const = 0;
  virtual api::HandlerPtr Start(api::Caller& caller) = 0;

  void RunHandlerSoon() {
    if (std::exchange(woken_, true)) return;
    loop_.Post([self = shared_from_this()] {
      self->woken_ = false;
      self->RunHandler();
    });
  }

  Meter& memory() const { return *calls_->usage_.work; }
  bool all_sent() const { return !ended() && calls_->channel_->queued_bytes() == 0; }

  void SendResponse(const google::protobuf::MessageLite& response) {
    if (ended()) return;
    calls_->Send(kResponse, response);
    if (all_sent()) RunHandlerSoon();
  }

  void ReadAhead() {
    if (!ended()) calls_->Receive();
  }

 private:
  RingCalls* calls_;  // Null once the call has ended.
  EventLoop& loop_;
  api::HandlerPtr handler_;
  bool served_ = false;
  bool woken_ = false;
  bool closed_ = false;  // The client will send no more requests.
};

namespace {

template <typename Request, typename Response>
class TypedCall final : public RingCall, public api::Call<Request, Response> {
 public:
  using RingCall::RingCall;

  std::optional<Request> Read() override {
    if (!request_) return std::nullopt;
    std::optional<Request> request = std::exchange(request_, std::nullopt);
    charge_ = Charge();
    if (kStreamsRequests) ReadAhead();
    return request;
  }
  bool HasUnread() const override { return has_request(); }
  bool ReadAll() const override { return closed() && !request_ && !ended(); }
  bool Ended() const override { return ended(); }
  bool Written() const override { return all_sent(); }
  void Write(Response response) override { SendResponse(response); }
  void Finish(const absl::Status& status) override { End(status); }
  void Wake() override { RunHandlerSoon(); }

 private:
  static constexpr bool kStreamsRequests =
      std::is_same_v<Request, v1::RunRequest> || std::is_same_v<Request, v1::UploadRequest>;

  bool has_request() const override { return request_.has_value(); }

  absl::Status TakeRequest(std::string_view bytes) override {
    if (!kStreamsRequests) CloseRequests();
    absl::StatusOr<Charge> charge = api::ParseMetered(memory(), bytes.size(), [&](uint64_t room) {
      return api::ParseRequest(bytes, request_.emplace(), room);
    });
    if (charge.ok()) {
      charge_ = *std::move(charge);
      return absl::OkStatus();
    }
    request_.reset();
    return charge.status();
  }

  bool CanStart() const override { return kStreamsRequests || has_request(); }

  api::HandlerPtr Start(api::Caller& caller) override {
    return api::Dispatch(caller, api::CallPtr<Request, Response>(shared_from_this(), this));
  }

  std::optional<Request> request_;
  Charge charge_;  // Charges for request_.
};

// Returns null for a method that rings don't support.
std::shared_ptr<RingCall> Open(RingCalls& calls, std::string_view method) {
#define WEFT_OPEN(Method, Response) \
  if (method == #Method)            \
    return std::make_shared<TypedCall<v1::Method##Request, v1::Response>>(calls);
  WEFT_RING_METHODS(WEFT_OPEN)
#undef WEFT_OPEN
  return nullptr;
}

absl::Status Violation(std::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat("the client's rings held ", what));
}

}  // namespace

RingCalls::RingCalls(api::Caller caller, std::unique_ptr<RingChannel> channel,
                     absl::AnyInvocable<void() &&> on_closed)
    : caller_(std::move(caller)),
      channel_(std::move(channel)),
      usage_(caller_.tenant->quota_checks().usage()),
      incoming_(usage_.work),
      outgoing_(usage_.work),
      on_closed_(std::move(on_closed)),
      watch_(caller_.tenant->loop().Watch(
          *channel_, [this](const absl::Status& socket) { return Poll(socket); })) {}

RingCalls::~RingCalls() {
  if (call_) call_->Abandon();
}

bool RingCalls::Poll(const absl::Status& socket) {
  if (!socket.ok()) {
    std::exchange(on_closed_, nullptr)();
    return true;
  }
  const uint64_t queued = channel_->queued_bytes();
  if (queued > 0) {
    if (const absl::Status status = StatusOf(channel_->Flush()); !status.ok()) Break(status);
  }
  outgoing_.Set(channel_->outgoing_bytes());
  const bool received = Receive();
  const bool sent = channel_->queued_bytes() < queued;
  if (call_ && (received || (sent && channel_->queued_bytes() == 0))) call_->RunHandler();
  return received || sent;
}

bool RingCalls::Receive() {
  constexpr int kFramesAtOnce = 16;
  bool any = false;
  for (int count = 0; count < kFramesAtOnce && !broken_; ++count) {
    // A client that doesn't read its last call's end gets no further call.
    const bool open = call_ && !call_->ended();
    if (open ? call_->has_request() : channel_->queued_bytes() > 0) break;
    any |= channel_->Arrived();
    const absl::StatusOr<std::optional<RingChannel::Frame>> frame = NextFrame();
    if (!frame.ok()) Break(frame.status());
    if (!frame.ok() || !*frame) break;
    any = true;
    Take(**frame);
    // A handler that is reading ahead must not find another call in its place.
    if (open && call_->ended()) break;
  }
  return any;
}

absl::StatusOr<std::optional<RingChannel::Frame>> RingCalls::NextFrame() {
  // The channel reads a ring's worth at a time, so small requests never need more than this.
  constexpr uint64_t kAssuredBytes = 4 * Ring::kBytes;
  try {
    absl::StatusOr<std::optional<RingChannel::Frame>> frame = ToStatusOr(channel_->Next());
    if (!frame.ok()) return frame;
    const uint64_t bytes = channel_->incoming_bytes();
    if (bytes <= std::max(incoming_.amount(), kAssuredBytes)) {
      incoming_.Set(bytes);
    } else if (!incoming_.TryAdd(bytes - incoming_.amount())) {
      return usage_.work->Refusal("the request");
    }
    return frame;
  } catch (const std::bad_alloc&) {
    return usage_.work->Refusal("the request");
  }
}

void RingCalls::Take(const RingChannel::Frame& frame) {
  const bool open = call_ && !call_->ended();
  if (frame.kind == kOpen) {
    if (open) return Break(Violation("a call within a call"));
    if (call_) call_->Abandon();
    call_ = Open(*this, frame.bytes);
    if (call_ == nullptr) Break(absl::UnimplementedError("that method goes only by gRPC"));
    return;
  }
  if (frame.kind != kRequest && frame.kind != kLastRequest && frame.kind != kNoMoreRequests) {
    return Break(Violation("a frame of no known kind"));
  }
  if (!open) return;
  if (frame.kind != kNoMoreRequests) {
    if (call_->closed()) return call_->End(Violation("a request after the last"));
    if (const absl::Status taken = call_->TakeRequest(frame.bytes); !taken.ok()) {
      return call_->End(taken);
    }
  }
  if (frame.kind != kRequest) call_->CloseRequests();
}

void RingCalls::Send(uint8_t kind, const google::protobuf::MessageLite& message) {
  channel_->Queue(kind, [&](std::string& bytes) { message.AppendToString(&bytes); });
  if (const absl::Status status = StatusOf(channel_->Flush()); !status.ok()) Break(status);
}

// Sends the client the error and shuts down the socket, which Poll then finds closed.
void RingCalls::Break(const absl::Status& why) {
  if (std::exchange(broken_, true)) return;
  if (call_ && !call_->ended()) {
    call_->End(why);
  } else {
    v1::Error error;
    api::FromStatus(why, error);
    Send(kStatus, error);
  }
  shutdown(channel_->fd(), SHUT_RDWR);
}

}  // namespace weft::local
