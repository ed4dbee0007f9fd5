// A minimal HTTP server for the status pages. It supports GET, and POST with no body, with one
// request per connection.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/daemon/config/config.h"

namespace weft::web {

struct Request {
  bool is_post = false;
  std::string path;   // Without the query.
  std::string token;  // A bearer token, or the password of Basic authentication.
};

struct Response {
  int status = 200;
  std::string content_type = "text/plain; charset=utf-8";
  std::string body;
  std::string location;  // Where a redirect leads.
};

using Handler = std::function<Response(const Request&)>;

// Serves until the result is destroyed. The handler may block, and is called on several threads.
absl::StatusOr<std::shared_ptr<void>> StartHttpServer(const HostPort& address,
                                                      const std::optional<TlsConfig>& tls,
                                                      Handler handler);

}  // namespace weft::web
