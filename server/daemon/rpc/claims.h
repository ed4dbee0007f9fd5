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

// File descriptors that RPCs have promised to clients, which fetch them from a side socket by
// presenting a claim (v1::DescriptorClaim). A claim is a random secret, so its holder needs no
// other credentials. Thread-safe.
class Claims {
 public:
  static Claims& OfThisProcess();

  // Sets the socket at which clients present claims. Offer fails until this is called.
  void SetSocket(std::string path);

  // Fills in a claim for a copy of `fd`. The claim works once, and only while the result is held.
  absl::StatusOr<std::shared_ptr<void>> Offer(int fd, v1::DescriptorClaim& claim);
  // Returns the descriptor, or an invalid one if there is no such claim.
  UniqueFd Redeem(std::string_view secret);

 private:
  absl::Mutex mutex_;
  std::string socket_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, UniqueFd> offered_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::api
