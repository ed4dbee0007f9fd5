#pragma once

#include <openssl/types.h>

#include <memory>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/daemon/config/config.h"

namespace weft {

// That the files can be read, and that the key is the certificate's.
absl::Status CheckTlsFiles(const TlsConfig& tls);

// A server's TLS settings, which follow their files as those are renewed. Thread-safe.
class TlsSource {
 public:
  using Context = std::shared_ptr<SSL_CTX>;

  // For gRPC it offers HTTP/2, and verifies the certificate of a client that has one.
  static absl::StatusOr<std::shared_ptr<TlsSource>> Open(TlsConfig files, bool for_grpc);

  // For a new connection.
  Context Current();

 private:
  TlsSource(TlsConfig files, bool for_grpc, Context first);

  const TlsConfig files_;
  const bool for_grpc_;

  absl::Mutex mutex_;
  Context context_ ABSL_GUARDED_BY(mutex_);
  absl::Time loaded_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft
