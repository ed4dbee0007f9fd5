#pragma once

#include <openssl/types.h>

#include <memory>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/daemon/config/config.h"

namespace weft {

// Checks that the files can be read, and that the key matches the certificate.
absl::Status CheckTlsFiles(const TlsConfig& tls);

// A server's TLS settings, reloaded from their files so that renewals take effect. Thread-safe.
class TlsSource {
 public:
  using Context = std::shared_ptr<SSL_CTX>;

  // With `for_grpc`, it offers HTTP/2, and verifies client certificates against any client_ca.
  static absl::StatusOr<std::shared_ptr<TlsSource>> Open(TlsConfig files, bool for_grpc);

  // Returns the context for a new connection. It reloads the files at most every 10 seconds.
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
