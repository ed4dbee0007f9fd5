// Routes a call from any transport to its handler.
#pragma once

#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "server/daemon/rpc/authenticator.h"
#include "server/daemon/rpc/handlers.h"
#include "server/daemon/rpc/shared_memory.h"

namespace weft::api {
namespace internal {

// Quotas normally refuse a request first. This error is for when an allocation fails all the same.
inline absl::Status OutOfMemory() {
  return MakeError(absl::StatusCode::kResourceExhausted, {}, "the daemon is out of memory",
                   "try again later, or send less at once");
}

// Keeps a call on its tenant's list, so that it can be ended when its caller loses access.
template <typename Response>
class CheckedCall final : public OpenCall {
 public:
  CheckedCall(Caller caller, std::shared_ptr<Responder<Response>> call, HandlerPtr handler)
      : caller_(std::move(caller)), call_(std::move(call)), handler_(std::move(handler)) {
    caller_.tenant->open_calls().insert(this);
  }
  ~CheckedCall() override { caller_.tenant->open_calls().erase(this); }

  void Advance() override {
    Recheck();
    if (refused_) return;
    try {
      handler_->Advance();
    } catch (const std::bad_alloc&) {
      refused_ = true;
      call_->Finish(OutOfMemory());
    }
  }

  bool HasUnsent() const override { return handler_->HasUnsent(); }

  void Recheck() override {
    const absl::Status status = caller_.authenticator->Recheck(caller_);
    if (status.ok()) return;
    refused_ = true;
    call_->Finish(status);
  }

 private:
  Caller caller_;
  const std::shared_ptr<Responder<Response>> call_;
  const HandlerPtr handler_;
  bool refused_ = false;
};

template <typename Subject, typename Request, typename Response>
concept Handles = requires(Subject subject, Request request) {
  Answer(subject, request);
} || requires(Subject subject, CallPtr<Request, Response> call) { Serve(subject, call); };

template <typename Subject, typename Request, typename Response>
HandlerPtr Handle(Subject& subject, const CallPtr<Request, Response>& call) try {
  if constexpr (requires(Request request) { Answer(subject, request); }) {
    call->Respond(Answer(subject, *call->Read()));
    return nullptr;
  } else {
    HandlerOr handler = Serve(subject, call);
    if (!handler.ok()) call->Finish(handler.status());
    return std::move(handler).value_or(nullptr);
  }
} catch (const std::bad_alloc&) {
  call->Finish(OutOfMemory());
  return nullptr;
}

}  // namespace internal

// Starts a call, and must run on the loop of the caller's tenant. It applies the rate limit, and
// arranges for the call to end if the caller loses access. One Caller may be used for many calls.
// Returns the handler for the transport to advance, or null if the call needs none.
template <typename Request, typename Response>
HandlerPtr Dispatch(Caller& caller, const CallPtr<Request, Response>& call) {
  Tenant& tenant = *caller.tenant;
  absl::Status allowed = caller.authenticator->Recheck(caller);
  // Stopping a job and ending a loan must always be possible.
  if (allowed.ok() && !std::is_same_v<Request, v1::CancelJobRequest> &&
      !std::is_same_v<Request, v1::EndLoanRequest>) {
    allowed = tenant.quota_checks().TakeRequest();
  }
  HandlerPtr handler;
  if (!allowed.ok()) {
    call->Finish(allowed);
  } else if constexpr (internal::Handles<const Caller&, Request, Response>) {
    handler = internal::Handle(std::as_const(caller), call);
  } else {
    handler = internal::Handle(tenant, call);
  }
  if (handler == nullptr) return nullptr;
  return std::make_shared<internal::CheckedCall<Response>>(caller, call, std::move(handler));
}

}  // namespace weft::api
