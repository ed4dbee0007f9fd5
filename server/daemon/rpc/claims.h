#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/unique_fd.h"
#include "weft/v1/weft.pb.h"

namespace weft::api {

// Descriptors that clients have been promised by RPC, and may fetch from a side socket. A claim is
// a random secret, so whoever presents one needs no other identity. It is thread-safe.
class Claims {
 public:
  static Claims& OfThisProcess();

  // Says where to present claims. Until then there is nowhere, and Offer fails.
  void SetSocket(std::string path);

  // Fills in `claim`, which works once, and only while the result is held.
  absl::StatusOr<std::shared_ptr<void>> Offer(int fd, v1::DescriptorClaim& claim);
  // Not valid if there is no such claim.
  UniqueFd Redeem(std::string_view secret);

 private:
  absl::Mutex mutex_;
  std::string socket_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, UniqueFd> offered_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::api
