#include "client/transport/channel.h"

#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "base/side_socket.h"
#include "google/protobuf/empty.pb.h"

namespace weft::client {

Channel::Channel(const std::string& address, const Credentials& credentials, bool try_rings)
    : grpc_(MakeGrpcTransport(address, credentials)) {
  std::string_view path = address;
  if (!absl::ConsumePrefix(&path, "unix://") && !absl::ConsumePrefix(&path, "unix:")) return;
  side_socket_ = local::SideSocketPath(path);
  had_side_socket_ = access(side_socket_.c_str(), W_OK) == 0;
  if (!try_rings || absl::NullSafeStringView(std::getenv("WEFT_TRANSPORT")) == "grpc") return;
  rings_ = MakeRingTransport(side_socket_, credentials.token);
}

std::unique_ptr<Call> Channel::Start(const Method& method, absl::Duration timeout) {
  std::unique_ptr<Call> call = rings_ ? rings_->Start(method, timeout) : nullptr;
  return call ? std::move(call) : grpc_->Start(method, timeout);
}

std::unique_ptr<Call> Channel::Ask(std::string_view method, const Message& request,
                                   absl::Duration timeout) {
  std::unique_ptr<Call> call = Start({method}, timeout);
  call->Write(request, Call::Then::kClose);
  return call;
}

absl::Status Channel::Tell(std::string_view method, const Message& request,
                           absl::Duration timeout) {
  return ReadOnly<google::protobuf::Empty>(*Ask(method, request, timeout)).status();
}

absl::StatusOr<UniqueFd> Channel::Claim(const v1::DescriptorClaim& claim) const {
  constexpr int kSeconds = 30;
  if (side_socket_.empty()) {
    return absl::FailedPreconditionError(
        "memory can be shared only with a daemon on this machine\n  connect to its Unix socket");
  }
  // The path in the claim is not used, since a container may see the socket at another path.
  absl::StatusOr<local::Greeted> greeted =
      local::ToStatusOr(local::Greet(side_socket_, claim.claim(), kSeconds));
  if (greeted.ok()) return std::move(greeted->answer);
  // A container may have been given the daemon's socket without the one beside it.
  return absl::IsUnavailable(greeted.status()) && !had_side_socket_
             ? absl::FailedPreconditionError(greeted.status().message())
             : greeted.status();
}

void Channel::Close() {
  grpc_->Close();
  if (rings_) rings_->Close();
}

absl::Status ReadFirst(Call& call, Message& response) {
  if (call.Read(response)) return absl::OkStatus();
  const absl::Status status = call.Finish();
  return status.ok() ? absl::InternalError("the daemon ended a call without an answer") : status;
}

}  // namespace weft::client
