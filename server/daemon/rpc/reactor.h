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

// Every method is registered with gRPC as a bidirectional stream of bytes, which looks the same on
// the wire. For any other kind, gRPC would read and parse the whole request before the daemon has
// authenticated the caller.
using ByteStream = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// Returns a reactor that fails the call without reading its request.
ByteStream* Refuse(const absl::Status& why);

grpc::Status ToGrpc(const absl::Status& status);
grpc::ByteBuffer Serialize(const google::protobuf::Message& response);

// Which sides of a call are streams. The names are those of rpcs.h.
enum class Shape : uint8_t { UNARY, READS, WRITES, BOTH };

// The resources that one tenant's gRPC calls hold.
struct Traffic {
  static constexpr int kMaxOpenCalls = 16384;
  // Extra calls for CancelJob, Signal and GetStatus, so that a tenant at the limit can recover.
  static constexpr int kSpareCalls = 1024;
  static constexpr uint64_t kMaxUnsentBytes = 1 << 30;

  const std::shared_ptr<const Usage> usage;
  std::atomic<int> open_calls = 0;
  std::atomic<uint64_t> unsent_bytes = 0;
};

// The part of a gRPC call that doesn't depend on its message types. It reads requests ahead of the
// handler, and wakes the loop once for everything that has happened, so that a busy stream doesn't
// switch threads for each message.
class Reactor : public ByteStream, public std::enable_shared_from_this<Reactor> {
 public:
  struct Setup {
    Caller caller;
    grpc::CallbackServerContext* context = nullptr;
    std::shared_ptr<Traffic> traffic;
    Shape shape = Shape::UNARY;
  };

  ~Reactor() override;

  // Returns this reactor, or one that refuses the call. The result lives until OnDone.
  ByteStream* Start(Connection& connection);

  // Ends the call if it is waiting for a request, and returns whether it did. A call that streams
  // its requests is ended only if `streams_too` is set.
  bool RefuseRequest(const absl::Status& why, bool streams_too);

 protected:
  using Message = google::protobuf::Message;

  Reactor(Setup setup, const Message& request_type, bool may_use_spare_calls);

  virtual HandlerPtr Dispatch(Caller& caller) = 0;

  // These implement Call, without its types.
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
  const int number_;                     // The tenant's open calls, with this one, at its start.
  Charge charge_;                        // For the call itself.
  std::shared_ptr<void> on_connection_;  // Until OnDone.
  std::shared_ptr<Reactor> self_;        // Keeps the reactor alive until OnDone.
  grpc::ByteBuffer incoming_;            // gRPC owns this while reading_ is set.

  // Only the tenant's loop uses these three.
  Caller caller_;
  bool served_ = false;
  std::shared_ptr<Handler> handler_;

  // The mutex also ensures that no read or write starts after ByteStream::Finish.
  mutable absl::Mutex mutex_;
  std::deque<Unread> unread_ ABSL_GUARDED_BY(mutex_);
  size_t unread_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // Charges for the handler's current request, until it responds or takes another.
  Charge taken_ ABSL_GUARDED_BY(mutex_);
  // gRPC owns this while writing_ is set. A single response waits here until the call ends.
  grpc::ByteBuffer outgoing_ ABSL_GUARDED_BY(mutex_);
  // This amount also counts in Traffic::unsent_bytes.
  Charge unsent_ ABSL_GUARDED_BY(mutex_){traffic_->usage->work};
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;  // No more requests will come.
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool woken_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<grpc::Status> status_ ABSL_GUARDED_BY(mutex_);  // Set when the call ends.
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
