#pragma once

#include "server/daemon/rpc/authenticator.h"

namespace weft::web {

// Serves the status page and metrics to callers with a token, until the result is destroyed.
// `authenticator` must outlive it.
absl::StatusOr<std::shared_ptr<void>> StartSite(api::Authenticator& authenticator,
                                                const HostPort& address,
                                                const std::optional<TlsConfig>& tls);

}  // namespace weft::web
