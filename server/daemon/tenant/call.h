// One RPC as its handler sees it: messages, and nothing of gRPC. All of this is for the tenant's
// loop, and none of it blocks.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"

namespace weft::api {

// The state of a call that takes several steps. It is destroyed when the call ends, whether it
// finished or broke, so its destructor is where a client's going away is handled.
class Handler {
 public:
  virtual ~Handler() = default;

  // Does what can be done now. It is called at the start, and after each change: a request came,
  // the requests ended, a write completed, or Wake was called.
  virtual void Advance() = 0;
  // Whether it has results that its client has yet to get. A stopping daemon waits for those.
  virtual bool HasUnsent() const { return false; }
};

using HandlerPtr = std::shared_ptr<Handler>;

template <typename Response>
class Responder {
 public:
  virtual ~Responder() = default;

  // Whether the call has finished or broken. From then on, writes and Finish do nothing.
  virtual bool Ended() const = 0;
  // Whether every write so far has completed, so that there may be another.
  virtual bool Written() const = 0;
  virtual void Write(Response response) = 0;
  virtual void Finish(const absl::Status& status) = 0;
  virtual void Wake() = 0;

  void Respond(absl::StatusOr<Response> response) {
    if (!response.ok()) return Finish(response.status());
    Write(*std::move(response));
    Finish(absl::OkStatus());
  }
};

template <typename Request, typename Response>
class Call : public Responder<Response> {
 public:
  // The next request, if it has come. A call with a single request has it from the start.
  virtual std::optional<Request> Read() = 0;
  virtual bool HasUnread() const = 0;
  // Whether the client has closed its side, and all its requests have been read.
  virtual bool ReadAll() const = 0;
};

template <typename Request, typename Response>
using CallPtr = std::shared_ptr<Call<Request, Response>>;

}  // namespace weft::api
