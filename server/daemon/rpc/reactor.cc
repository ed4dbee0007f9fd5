#include "server/daemon/rpc/reactor.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include <limits>

#include "absl/strings/str_cat.h"
#include "server/daemon/rpc/inflate.h"
#include "server/daemon/rpc/requests.h"
#include "server/daemon/tenant/errors.h"

namespace weft::api {
namespace {

constexpr size_t kMaxUnread = 256;
constexpr size_t kMaxUnreadBytes = 8 << 20;
// A response this small is always sent, so that a tenant over its limit can still recover.
constexpr size_t kLargestUncountedBytes = 16 << 10;
// Larger responses are always sent up to this total, since sending results frees memory.
constexpr uint64_t kAssuredUnsentBytes = 16 << 20;
// About what gRPC and the daemon take for an open call.
constexpr uint64_t kCallBytes = 24 << 10;

class Refusal final : public ByteStream {
 public:
  explicit Refusal(const absl::Status& why) { Finish(ToGrpc(why)); }
  void OnDone() override { delete this; }
};

absl::Status Parse(grpc::ByteBuffer& wire, google::protobuf::Message& request, uint64_t room) {
  if (!IsCompressed(wire) && ParsesPlainly(request, wire.Length(), room)) {
    grpc::ProtoBufferReader reader(&wire);
    if (request.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
    request.Clear();
  }
  WEFT_ASSIGN_OR_RETURN(const std::string whole, Flatten(wire, std::numeric_limits<int>::max()));
  {
    // These bytes have their own charge, so freeing them must not count in the request's budget.
    const auto never = [](uint64_t) { return false; };
    const HeapBudget apart(never);
    wire.Clear();
  }
  return ParseRequest(whole, request, room);
}

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  const Trailers trailers = status.ok() ? Trailers() : ToTrailers(status);
  return {static_cast<grpc::StatusCode>(status.code()), trailers.message, trailers.details};
}

grpc::ByteBuffer Serialize(const google::protobuf::Message& response) {
  const grpc::Slice slice(response.ByteSizeLong());
  response.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
  return {&slice, 1};
}

ByteStream* Refuse(const absl::Status& why) { return new Refusal(why); }

Reactor::Reactor(Setup setup, const Message& request_type, bool may_use_spare_calls)
    : loop_(setup.caller.tenant->loop()),
      context_(setup.context),
      traffic_(std::move(setup.traffic)),
      request_type_(request_type),
      streams_requests_(setup.shape == Shape::READS || setup.shape == Shape::BOTH),
      streams_responses_(setup.shape == Shape::WRITES || setup.shape == Shape::BOTH),
      may_use_spare_calls_(may_use_spare_calls),
      number_(++traffic_->open_calls),
      charge_(memory().Take(kCallBytes)),
      caller_(std::move(setup.caller)) {}

// A call counts as open until nothing refers to it, which can be long after it ends.
Reactor::~Reactor() {
  --traffic_->open_calls;
  traffic_->unsent_bytes -= unsent_.amount();
}

absl::Status Reactor::CheckRoom() const {
  if (number_ > Traffic::kMaxOpenCalls + (may_use_spare_calls_ ? Traffic::kSpareCalls : 0)) {
    return MakeError(
        absl::StatusCode::kResourceExhausted, {},
        absl::StrCat("the tenant has ", Traffic::kMaxOpenCalls, " open calls, which is the most"),
        "end some watches, awaits or sessions, and send many jobs down one Run stream");
  }
  if (number_ <= Usage::kAssuredCalls || may_use_spare_calls_ || memory().room() > 0) {
    return absl::OkStatus();
  }
  return memory().Refusal("another call");
}

ByteStream* Reactor::Start(Connection& connection) {
  // Even a refused call makes the tenant own the connection, so its other calls aren't throttled.
  absl::StatusOr<std::shared_ptr<void>> added =
      connection.AddCall(traffic_->usage, caller_.epoch, weak_from_this());
  if (const absl::Status room = added.ok() ? CheckRoom() : added.status(); !room.ok()) {
    return Refuse(room);
  }
  on_connection_ = *std::move(added);
  const absl::MutexLock lock(mutex_);
  self_ = shared_from_this();
  ReadAhead();
  if (streams_requests_) WakeLoopLocked();
  return this;
}

bool Reactor::RefuseRequest(const absl::Status& why, bool streams_too) {
  const absl::MutexLock lock(mutex_);
  if (!reading_ || status_ || (streams_requests_ && !streams_too)) return false;
  EndLocked(ToGrpc(why));
  return true;
}

std::unique_ptr<Reactor::Message> Reactor::TakeRequest() {
  const absl::MutexLock lock(mutex_);
  taken_ = Charge();
  if (unread_.empty()) return nullptr;
  Unread first = std::move(unread_.front());
  unread_.pop_front();
  unread_bytes_ -= first.charge.amount();
  taken_ = std::move(first.charge);
  ReadAhead();
  return std::move(first.request);
}

bool Reactor::HasRequest() const {
  const absl::MutexLock lock(mutex_);
  return !unread_.empty();
}

bool Reactor::TookAllRequests() const {
  const absl::MutexLock lock(mutex_);
  return closed_ && unread_.empty() && !status_;
}

bool Reactor::HasEnded() const {
  const absl::MutexLock lock(mutex_);
  return status_.has_value();
}

bool Reactor::HasSentAll() const {
  const absl::MutexLock lock(mutex_);
  return !writing_ && !status_;
}

void Reactor::Send(const Message& response) {
  grpc::ByteBuffer wire = Serialize(response);
  const size_t counted = wire.Length() > kLargestUncountedBytes ? wire.Length() : 0;
  if (counted > 0 && traffic_->unsent_bytes + counted > Traffic::kMaxUnsentBytes) {
    return End(MakeError(absl::StatusCode::kResourceExhausted, {},
                         absl::StrCat("the tenant's clients have left ", Traffic::kMaxUnsentBytes,
                                      " bytes of responses unread, which is the most"),
                         "read from their open calls, or end them"));
  }
  if (counted > 0 && traffic_->unsent_bytes > kAssuredUnsentBytes && memory().room() < counted) {
    return End(memory().Refusal("more responses that are unread"));
  }
  const absl::MutexLock lock(mutex_);
  if (status_) return;
  taken_ = Charge();
  traffic_->unsent_bytes += counted;
  unsent_.Set(unsent_.amount() + counted);
  outgoing_.Swap(&wire);
  if (!streams_responses_) return;
  writing_ = true;
  StartWrite(&outgoing_);
}

void Reactor::End(const absl::Status& status) {
  grpc::Status converted = ToGrpc(status);
  const absl::MutexLock lock(mutex_);
  EndLocked(std::move(converted));
}

void Reactor::WakeLoop() {
  const absl::MutexLock lock(mutex_);
  WakeLoopLocked();
}

void Reactor::OnReadDone(bool ok) {
  Unread unread;
  if (ok) {
    unread.request.reset(request_type_.New());
    absl::StatusOr<Charge> parsed = ParseMetered(
        memory(), IsCompressed(incoming_) ? std::nullopt : std::optional(incoming_.Length()),
        [&](uint64_t room) { return Parse(incoming_, *unread.request, room); });
    incoming_.Clear();
    if (!parsed.ok()) return End(parsed.status());
    unread.charge = *std::move(parsed);
  } else if (context_->IsCancelled()) {
    return OnCancel();
  } else if (!streams_requests_) {
    return End(absl::InvalidArgumentError("the call came with no request"));
  }
  const absl::MutexLock lock(mutex_);
  reading_ = false;
  closed_ = !ok || !streams_requests_;
  if (ok) {
    unread_bytes_ += unread.charge.amount();
    unread_.push_back(std::move(unread));
    ReadAhead();
  }
  WakeLoopLocked();
}

void Reactor::OnWriteDone(bool ok) {
  const absl::MutexLock lock(mutex_);
  writing_ = false;
  outgoing_.Clear();
  traffic_->unsent_bytes -= unsent_.amount();
  unsent_.Set(0);
  if (status_) return Finish(*status_);
  if (!ok) EndLocked(grpc::Status::CANCELLED);
  WakeLoopLocked();
}

void Reactor::OnCancel() {
  // gRPC orders OnDone after this, but ThreadSanitizer sees that only through the reference count.
  const std::shared_ptr<Reactor> self = shared_from_this();
  const absl::MutexLock lock(mutex_);
  EndLocked(grpc::Status::CANCELLED);
}

void Reactor::OnDone() {
  on_connection_ = nullptr;
  self_ = nullptr;
}

void Reactor::ReadAhead() {
  if (reading_ || closed_ || status_) return;
  if (unread_.size() >= kMaxUnread || unread_bytes_ >= kMaxUnreadBytes) return;
  if (!unread_.empty() && memory().room() < 2 * kMaxUnreadBytes) return;
  reading_ = true;
  StartRead(&incoming_);
}

void Reactor::EndLocked(grpc::Status status) {
  if (status_) return;
  status_ = std::move(status);
  WakeLoopLocked();
  if (writing_) return;
  if (status_->ok() && outgoing_.Valid()) return StartWriteAndFinish(&outgoing_, {}, *status_);
  Finish(*status_);
}

void Reactor::WakeLoopLocked() {
  if (std::exchange(woken_, true)) return;
  loop_.Post([self = shared_from_this()] { self->RunHandler(); });
}

void Reactor::RunHandler() {
  absl::ReleasableMutexLock lock(mutex_);
  woken_ = false;
  const bool ended = status_.has_value();
  lock.Release();
  if (ended) return handler_.reset();
  if (!std::exchange(served_, true)) handler_ = Dispatch(caller_);
  if (handler_) handler_->Advance();
}

}  // namespace weft::api
