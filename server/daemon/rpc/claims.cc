#include "server/daemon/rpc/claims.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/base/no_destructor.h"
#include "base/side_socket.h"
#include "core/graph/error.h"

namespace weft::api {

Claims& Claims::OfThisProcess() {
  static absl::NoDestructor<Claims> claims;
  return *claims;
}

void Claims::SetSocket(std::string path) {
  const absl::MutexLock lock(mutex_);
  socket_ = std::move(path);
}

absl::StatusOr<std::shared_ptr<void>> Claims::Offer(int fd, v1::DescriptorClaim& claim) {
  std::string secret(32, '\0');
  UniqueFd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy.valid() || getentropy(secret.data(), secret.size()) != 0) {
    return absl::ErrnoToStatus(errno, "can't offer a descriptor");
  }
  const absl::MutexLock lock(mutex_);
  if (socket_.empty()) {
    return MakeError(absl::StatusCode::kFailedPrecondition, {},
                     "the daemon has no side socket to pass memory through",
                     "have it listen on a Unix socket whose path has at most 102 bytes");
  }
  claim.set_socket(socket_);
  claim.set_claim(local::MakeGreeting(local::GreetingHeader::Purpose::kClaim, secret));
  offered_[secret] = std::move(copy);
  return std::shared_ptr<Claims>(this, [secret](Claims* claims) { claims->Redeem(secret); });
}

UniqueFd Claims::Redeem(std::string_view secret) {
  const absl::MutexLock lock(mutex_);
  auto offer = offered_.extract(secret);
  return offer ? std::move(offer.mapped()) : UniqueFd();
}

}  // namespace weft::api
