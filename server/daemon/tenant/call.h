// An RPC as its handler sees it, on any transport. Use it only on the tenant's loop. Nothing
// blocks.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace weft::api {

// The state of a call that takes several steps. It is destroyed when the call ends, whether it
// finished or broke, so its destructor is where a client's going away is handled.
class Handler {
 public:
  virtual ~Handler() = default;

  // Makes whatever progress is possible now. It is called when the call starts, and again when a
  // request arrives, the requests end, a write completes, or Wake is called.
  virtual void Advance() {}
  // Whether the client has yet to receive some results. A draining daemon waits for them.
  virtual bool HasUnsent() const { return false; }
};

using HandlerPtr = std::shared_ptr<Handler>;

// The sending side of a call.
template <typename Response>
class Responder {
 public:
  virtual ~Responder() = default;

  // Whether the call has finished or broken. From then on, writes and Finish do nothing.
  virtual bool Ended() const = 0;
  // Whether all writes so far have completed. Call Write only when this is true.
  virtual bool Written() const = 0;
  virtual void Write(Response response) = 0;
  virtual void Finish(const absl::Status& status) = 0;
  // Schedules a call of the handler's Advance.
  virtual void Wake() = 0;

  // Writes a single response and finishes the call, or finishes it with the error.
  void Respond(absl::StatusOr<Response> response) {
    if (!response.ok()) return Finish(response.status());
    Write(*std::move(response));
    Finish(absl::OkStatus());
  }
};

// Hands a call's one response, or its error, to a function.
template <typename Response>
class CallbackResponder final : public Responder<Response> {
 public:
  using Callback = absl::AnyInvocable<void(absl::StatusOr<Response>) &&>;

  explicit CallbackResponder(Callback callback) : callback_(std::move(callback)) {}

  bool Ended() const override { return callback_ == nullptr; }
  bool Written() const override { return true; }
  void Write(Response response) override { response_ = std::move(response); }
  void Finish(const absl::Status& status) override {
    if (Ended()) return;
    std::exchange(callback_,
                  nullptr)(status.ok() ? absl::StatusOr<Response>(std::move(response_)) : status);
  }
  void Wake() override {}

 private:
  Callback callback_;
  Response response_;
};

template <typename Request, typename Response>
class Call : public Responder<Response> {
 public:
  // The next request, if it has arrived. A call with a single request has it from the start.
  virtual std::optional<Request> Read() = 0;
  virtual bool HasUnread() const = 0;
  // Whether the client has closed its side, and all its requests have been read.
  virtual bool ReadAll() const = 0;
};

template <typename Request, typename Response>
using CallPtr = std::shared_ptr<Call<Request, Response>>;

}  // namespace weft::api
