#pragma once

#include "server/daemon/rpc/authenticator.h"
#include "server/daemon/web/http.h"

namespace weft::web {

// Serves the status page and metrics to callers with a token. `authenticator` must outlive it.
absl::StatusOr<std::unique_ptr<HttpServer>> StartSite(api::Authenticator& authenticator,
                                                      const HostPort& address,
                                                      const std::optional<TlsConfig>& tls);

}  // namespace weft::web
