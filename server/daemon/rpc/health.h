// The standard gRPC health service, which needs no credentials. The daemon has its own because
// gRPC's puts no limit on the number of calls.
#pragma once

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "server/daemon/rpc/reactor.h"

namespace weft::api {

// Thread-safe. It must outlast its calls.
class Health {
 public:
  void SetServing(bool serving);
  // Starts a call of Watch if `watches` is set, and otherwise of Check.
  ByteStream* Start(bool watches, bool by_stranger);

 private:
  class Call;

  absl::Mutex mutex_;
  bool serving_ ABSL_GUARDED_BY(mutex_) = true;
  absl::flat_hash_set<Call*> calls_ ABSL_GUARDED_BY(mutex_);
  int open_[2][2] ABSL_GUARDED_BY(mutex_) = {};  // Open calls, by [watches][by_stranger].
};

}  // namespace weft::api
