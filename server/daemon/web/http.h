// A minimal HTTP server for read-only pages. It supports only GET, with one request per connection.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/daemon/config/config.h"

namespace weft::web {

struct Request {
  std::string path;   // Without the query.
  std::string token;  // A bearer token, or the password of Basic authentication.
};

struct Response {
  int status = 200;
  std::string content_type = "text/plain; charset=utf-8";
  std::string body;
};

// Serves until it is destroyed. The handler may block, and is called on several threads.
class HttpServer {
 public:
  using Handler = std::function<Response(const Request&)>;

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const HostPort& address,
                                                           const std::optional<TlsConfig>& tls,
                                                           Handler handler);
  ~HttpServer();

 private:
  class Impl;  // Keeps Boost.Beast out of this header.
  explicit HttpServer(std::unique_ptr<Impl> impl);

  const std::unique_ptr<Impl> impl_;
};

}  // namespace weft::web
