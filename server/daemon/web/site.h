#pragma once

#include "server/daemon/rpc/authenticator.h"
#include "server/daemon/web/http.h"

namespace weft::web {

// Serves the status page and the metrics to those whom the gate admits by a token. The gate must
// outlive it.
absl::StatusOr<std::unique_ptr<HttpServer>> StartSite(api::Gate& gate, const HostPort& address,
                                                      const std::optional<TlsConfig>& tls);

}  // namespace weft::web
