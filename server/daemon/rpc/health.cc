#include "server/daemon/rpc/health.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "health.pb.h"
#include "server/daemon/rpc/inflate.h"

namespace weft::api {
namespace {

using Response = grpc::health::v1::HealthCheckResponse;

constexpr size_t kMaxRequestBytes = 4 << 10;
// Each limit applies to Check and to Watch separately.
constexpr int kMaxCallsOfStrangers = 128;
constexpr int kMaxCallsOfTenants = 4096;

absl::StatusOr<std::string> ServiceOf(const grpc::ByteBuffer& wire) {
  WEFT_ASSIGN_OR_RETURN(const std::string bytes, Flatten(wire, kMaxRequestBytes));
  grpc::health::v1::HealthCheckRequest request;
  if (request.ParseFromString(bytes)) return request.service();
  return absl::InvalidArgumentError("the call has a malformed request");
}

}  // namespace

class Health::Call final : public ByteStream {
 public:
  // The caller holds health.mutex_.
  Call(Health& health, bool watches, int& count)
      : health_(health), watches_(watches), count_(count) {
    ++count_;
    health_.calls_.insert(this);
    StartRead(&incoming_);
  }

  // Sends the present status, unless the client has it.
  void Report() {
    health_.mutex_.AssertHeld();
    if (!is_known_ || writing_ || ended_) return;
    Response response;
    response.set_status(health_.serving_ ? Response::SERVING : Response::NOT_SERVING);
    if (!*is_known_) response.set_status(Response::SERVICE_UNKNOWN);
    if (std::exchange(sent_, response.status()) == response.status()) return;
    outgoing_ = Serialize(response);
    if (!watches_) {
      ended_ = true;
      return StartWriteAndFinish(&outgoing_, {}, grpc::Status::OK);
    }
    writing_ = true;
    StartWrite(&outgoing_);
  }

 private:
  void OnReadDone(bool ok) override {
    const absl::StatusOr<std::string> service =
        ok ? ServiceOf(incoming_) : absl::InvalidArgumentError("the call came with no request");
    incoming_.Clear();
    const absl::MutexLock lock(health_.mutex_);
    if (!service.ok()) return End(service.status());
    is_known_ = service->empty() || *service == "weft.v1.Weft";
    if (!*is_known_ && !watches_) return End(absl::NotFoundError("there is no such service"));
    Report();
  }

  void OnWriteDone(bool ok) override {
    const absl::MutexLock lock(health_.mutex_);
    writing_ = false;
    ok ? Report() : End(absl::CancelledError());
  }

  void OnCancel() override {
    const absl::MutexLock lock(health_.mutex_);
    End(absl::CancelledError());
  }

  void OnDone() override {
    {
      const absl::MutexLock lock(health_.mutex_);
      --count_;
      health_.calls_.erase(this);
    }
    delete this;
  }

  void End(const absl::Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(health_.mutex_) {
    if (!std::exchange(ended_, true)) Finish(ToGrpc(why));
  }

  Health& health_;
  const bool watches_;
  int& count_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_ ABSL_GUARDED_BY(health_.mutex_);
  // Whether the service that the request names exists. It is empty until the request arrives.
  std::optional<bool> is_known_ ABSL_GUARDED_BY(health_.mutex_);
  Response::ServingStatus sent_ ABSL_GUARDED_BY(health_.mutex_) = Response::UNKNOWN;
  bool writing_ ABSL_GUARDED_BY(health_.mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(health_.mutex_) = false;
};

void Health::SetServing(bool serving) {
  const absl::MutexLock lock(mutex_);
  serving_ = serving;
  for (Call* call : calls_) call->Report();
}

ByteStream* Health::Start(bool watches, bool by_stranger) {
  const int most = by_stranger ? kMaxCallsOfStrangers : kMaxCallsOfTenants;
  const absl::MutexLock lock(mutex_);
  int& count = open_[watches ? 1 : 0][by_stranger ? 1 : 0];
  if (count < most) return new Call(*this, watches, count);
  return Refuse(absl::ResourceExhaustedError(
      absl::StrCat("the health service has ", most, " such calls open, which is the most")));
}

}  // namespace weft::api
