// Carries the C++ client's messages over a RingClient.
#include <atomic>
#include <optional>

#include "client/transport/error.h"
#include "client/transport/ring_client.h"
#include "client/transport/transport.h"

namespace weft::client {
namespace {

class MessageCall final : public Call {
 public:
  MessageCall(std::unique_ptr<RingCall> call, const Method& method)
      : call_(std::move(call)), method_(method) {
    if (method.streams_requests) call_->Flush();
  }

  bool Write(const Message& request, Then then) override {
    // Where there is only one response, anything from the daemon is the call's end.
    if (call_->stopped() || (!method_.streams_responses && call_->Arrived())) return false;
    return Send(then == Then::kClose ? local::kLastRequest : local::kRequest,
                [&](std::string& bytes) {
                  if (request.AppendToString(&bytes)) return;
                  too_large_ = true;
                  Cancel();
                });
  }

  void CloseWrites() override {
    Send(local::kNoMoreRequests, [](std::string&) {});
  }

  bool Read(Message& response) override {
    const std::optional<std::string_view> bytes = NextResponse();
    if (!bytes) return false;
    malformed_ = !response.ParseFromString(*bytes);
    return !malformed_;
  }

  absl::Status Finish() override {
    while (NextResponse()) {
    }
    if (too_large_) return absl::ResourceExhaustedError("a request can't be over 2 GiB");
    if (malformed_) return absl::InternalError("the daemon sent a malformed response");
    const local::Fallible<std::string>& ending = call_->ending().value();
    if (!ending || ending->empty()) return local::StatusOf(ending);
    v1::Error error;
    return error.ParseFromString(*ending)
               ? ToStatus(error)
               : absl::InternalError("the daemon sent a malformed error");
  }

  void Cancel() override { call_->Cancel(); }

 private:
  bool Send(local::CallFrame kind, absl::FunctionRef<void(std::string&)> append) {
    call_->Send(kind, append);
    while (!call_->AwaitSent(Deadline::max())) {
    }
    return !call_->stopped();
  }

  std::optional<std::string_view> NextResponse() {
    if (malformed_) return std::nullopt;
    call_->Pop();
    while (!call_->AwaitResponse(Deadline::max())) {
    }
    return call_->response();
  }

  const std::unique_ptr<RingCall> call_;
  const Method method_;
  std::atomic<bool> too_large_ = false;
  bool malformed_ = false;  // Only the reading thread uses this.
};

class RingTransport final : public Transport {
 public:
  RingTransport(std::string side_socket, std::string_view token)
      : client_(std::move(side_socket), token) {}

  std::unique_ptr<Call> Start(const Method& method, absl::Duration timeout) override {
    if (timeout != absl::InfiniteDuration()) return nullptr;
    std::unique_ptr<RingCall> call = client_.Start(method.name);
    return call ? std::make_unique<MessageCall>(std::move(call), method) : nullptr;
  }

  void Close() override { client_.Close(); }

 private:
  RingClient client_;
};

}  // namespace

std::unique_ptr<Transport> MakeRingTransport(std::string side_socket, std::string_view token) {
  return std::make_unique<RingTransport>(std::move(side_socket), token);
}

}  // namespace weft::client
