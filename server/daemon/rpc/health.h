// The standard health service, which answers anybody. gRPC's own has no limit on its calls.
#pragma once

#include <memory>

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "server/daemon/rpc/reactor.h"

namespace weft::api {

// Thread-safe. It must outlast its calls.
class Health {
 public:
  void SetServing(bool serving);
  // Starts a call of Check, or of Watch.
  ByteStream* Start(bool watches, bool by_stranger);

 private:
  class Call;

  absl::Mutex mutex_;
  bool serving_ ABSL_GUARDED_BY(mutex_) = true;
  absl::flat_hash_set<Call*> calls_ ABSL_GUARDED_BY(mutex_);
  int open_[2][2] ABSL_GUARDED_BY(
      mutex_) = {};  // By whether they watch, and whether they are strangers'.
};

}  // namespace weft::api
