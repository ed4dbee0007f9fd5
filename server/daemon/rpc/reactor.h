// Carries a call between gRPC's threads and its tenant's loop.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "server/daemon/rpc/connection.h"
#include "server/daemon/rpc/dispatch.h"

namespace weft::api {

// To gRPC every call is a stream of bytes each way, which looks the same on the wire. Any other
// kind it reads and parses whole, before the daemon has seen who calls.
using ByteStream = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// For a call that reaches no tenant. Nothing of its request is read.
ByteStream* Refuse(const absl::Status& why);

grpc::Status ToGrpc(const absl::Status& status);
grpc::ByteBuffer Serialize(const google::protobuf::Message& response);

// What the daemon streams, as rpcs.h spells it.
enum class Shape : uint8_t { UNARY, READS, WRITES, BOTH };

// What one tenant's calls hold of the daemon.
struct Traffic {
  static constexpr int kMaxOpenCalls = 16384;
  // For the calls that end others, or show why there are so many.
  static constexpr int kSpareCalls = 1024;
  static constexpr uint64_t kMaxUnsentBytes = 1 << 30;

  const std::shared_ptr<const Usage> usage;
  std::atomic<int> open_calls = 0;
  std::atomic<uint64_t> unsent_bytes = 0;
};

// All that doesn't depend on a call's messages. Requests are read ahead of the handler, and the
// loop is woken once for all that happened, so a busy stream doesn't change threads for each
// message.
class Reactor : public ByteStream, public std::enable_shared_from_this<Reactor> {
 public:
  struct Setup {
    Caller caller;
    grpc::CallbackServerContext* context = nullptr;
    std::shared_ptr<Traffic> traffic;
    Shape shape = Shape::UNARY;
  };

  ~Reactor() override;

  // The result is gRPC's until OnDone.
  ByteStream* Start(Connection& connection);

  // Ends the call if it is waiting for a request, and returns whether it did. A call that streams
  // its requests is ended only if `streams_too` is set.
  bool RefuseRequest(const absl::Status& why, bool streams_too);

 protected:
  using Message = google::protobuf::Message;

  Reactor(Setup setup, const Message& request_type, bool may_use_spare_calls);

  virtual HandlerPtr Dispatch(Caller& caller) = 0;

  // These are Call's, without the types.
  std::unique_ptr<Message> TakeRequest();
  bool HasRequest() const;
  bool TookAllRequests() const;
  bool HasEnded() const;
  bool HasSentAll() const;
  void Send(const Message& response);
  void End(const absl::Status& status);
  void WakeLoop();

 private:
  struct Unread {
    std::unique_ptr<Message> request;
    Charge charge;
  };

  absl::Status CheckRoom() const;
  Meter& memory() const { return *traffic_->usage->work; }

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

  void ReadAhead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndLocked(grpc::Status status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeLoopLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void RunHandler();

  EventLoop& loop_;
  grpc::CallbackServerContext* const context_;  // Valid until OnDone.
  const std::shared_ptr<Traffic> traffic_;
  const Message& request_type_;
  const bool streams_requests_;
  const bool streams_responses_;
  const bool may_use_spare_calls_;
  const int number_;                     // Among its tenant's open calls, when it started.
  Charge charge_;                        // For the call itself.
  std::shared_ptr<void> on_connection_;  // Until OnDone.
  std::shared_ptr<Reactor> self_;        // gRPC's share.
  grpc::ByteBuffer incoming_;            // gRPC's while reading_.

  // The loop's.
  Caller caller_;
  bool served_ = false;
  std::shared_ptr<Handler> handler_;

  // Guards the rest, and makes sure that no read or write starts after ByteStream::Finish.
  mutable absl::Mutex mutex_;
  std::deque<Unread> unread_ ABSL_GUARDED_BY(mutex_);
  size_t unread_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Charge taken_ ABSL_GUARDED_BY(
      mutex_);  // For the request that the handler has, until it answers or takes another.
  grpc::ByteBuffer outgoing_
      ABSL_GUARDED_BY(mutex_);  // gRPC's while writing_. A single response waits here for the end.
  Charge unsent_ ABSL_GUARDED_BY(mutex_){
      traffic_->usage->work};  // Also its share of the traffic's unsent bytes.
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;  // No more requests will come.
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool woken_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<grpc::Status> status_ ABSL_GUARDED_BY(mutex_);  // Once it has ended.
};

template <typename Request, typename Response>
class TypedReactor final : public Reactor, public Call<Request, Response> {
 public:
  explicit TypedReactor(Setup setup)
      : Reactor(std::move(setup), Request::default_instance(),
                std::is_same_v<Request, v1::CancelJobRequest> ||
                    std::is_same_v<Request, v1::SignalRequest> ||
                    std::is_same_v<Request, v1::GetStatusRequest>) {}

 private:
  HandlerPtr Dispatch(Caller& caller) override {
    return api::Dispatch(caller, CallPtr<Request, Response>(shared_from_this(), this));
  }

  std::optional<Request> Read() override {
    const std::unique_ptr<Message> request = TakeRequest();
    if (request == nullptr) return std::nullopt;
    return std::move(static_cast<Request&>(*request));
  }
  bool HasUnread() const override { return HasRequest(); }
  bool ReadAll() const override { return TookAllRequests(); }
  bool Ended() const override { return HasEnded(); }
  bool Written() const override { return HasSentAll(); }
  void Write(Response response) override { Send(response); }
  void Finish(const absl::Status& status) override { End(status); }
  void Wake() override { WakeLoop(); }
};

}  // namespace weft::api
