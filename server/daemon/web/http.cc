#include "server/daemon/web/http.h"

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>
#include <chrono>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/daemon/access/tls.h"

namespace weft::web {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::beast::tcp_stream;

constexpr int kThreads = 4;
// Past this limit a connection gets a 503, and past twice the limit it is closed unanswered.
constexpr int64_t kMaxConnections = 128;
constexpr uint32_t kMaxHeaderBytes = 8192;
constexpr auto kConnectionLife = std::chrono::seconds(20);
constexpr auto kAcceptRetry = std::chrono::milliseconds(100);

std::string TokenOf(std::string_view authorization) {
  if (absl::ConsumePrefix(&authorization, "Bearer ")) return std::string(authorization);
  std::string pair;
  if (!absl::ConsumePrefix(&authorization, "Basic ") ||
      !absl::Base64Unescape(authorization, &pair)) {
    return "";
  }
  return pair.substr(pair.find(':') + 1);
}

http::response<http::string_body> ToHttp(Response answer) {
  http::response<http::string_body> response;
  response.result(answer.status);
  response.set(http::field::content_type, answer.content_type);
  response.set(http::field::cache_control, "no-store");
  response.set(
      "Content-Security-Policy",
      "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; form-action 'self'");
  response.set("X-Content-Type-Options", "nosniff");
  if (answer.status == 401) response.set(http::field::www_authenticate, "Basic realm=\"Weft\"");
  if (!answer.location.empty()) response.set(http::field::location, answer.location);
  response.keep_alive(false);
  response.body() = std::move(answer.body);
  response.prepare_payload();
  return response;
}

class HttpServer {
 public:
  HttpServer(const HostPort& address, std::shared_ptr<TlsSource> tls, Handler handler)
      : handler_(std::move(handler)), tls_(std::move(tls)) {
    const auto found = tcp::resolver(threads_).resolve(address.host, absl::StrCat(address.port));
    asio::co_spawn(threads_, Accept(tcp::acceptor(threads_, found.begin()->endpoint())),
                   asio::detached);
  }

  ~HttpServer() {
    threads_.stop();
    threads_.join();
  }

 private:
  asio::awaitable<void> Accept(tcp::acceptor acceptor) {
    while (true) {
      tcp::socket socket(asio::make_strand(threads_));
      const auto [error] = co_await acceptor.async_accept(socket, asio::as_tuple);
      if (error) {
        asio::steady_timer pause(threads_, kAcceptRetry);
        co_await pause.async_wait();
      } else if (const int64_t others = connections_.use_count() - 1;
                 others < 2 * kMaxConnections) {
        const auto strand = socket.get_executor();
        // A client's error ends its own connection, and nothing more.
        asio::co_spawn(
            strand,
            ServeConnection(tcp_stream(std::move(socket)), tls_ ? tls_->Current() : nullptr,
                            /*too_many=*/others >= kMaxConnections, connections_),
            asio::detached);
      }
    }
  }

  asio::awaitable<void> ServeConnection(tcp_stream plain, TlsSource::Context tls, bool too_many,
                                        std::shared_ptr<int> /*counted*/) {
    plain.expires_after(kConnectionLife);
    if (!tls) co_return co_await Exchange(plain, too_many);
    SSL_CTX_up_ref(tls.get());  // Asio's context takes over a reference.
    asio::ssl::context context(tls.get());
    asio::ssl::stream<tcp_stream&> secure(plain, context);
    co_await secure.async_handshake(asio::ssl::stream_base::server);
    co_await Exchange(secure, too_many);
    co_await secure.async_shutdown();
  }

  template <typename Stream>
  asio::awaitable<void> Exchange(Stream& stream, bool too_many) {
    boost::beast::flat_buffer buffer;
    http::request_parser<http::empty_body> parser;
    parser.header_limit(kMaxHeaderBytes);
    const auto [error, bytes] =
        co_await http::async_read_header(stream, buffer, parser, asio::as_tuple);
    Response answer;
    if (error == http::error::header_limit) {
      answer.status = 431;
      answer.body = absl::StrCat("a request's header has at most ", kMaxHeaderBytes, " bytes\n");
    } else if (error) {
      co_return;
    } else {
      answer = Answer(parser.get(), too_many);
    }
    http::response<http::string_body> response = ToHttp(std::move(answer));
    co_await http::async_write(stream, response);
  }

  Response Answer(const http::request<http::empty_body>& request, bool too_many) const {
    if (too_many) {
      return {.status = 503,
              .body = absl::StrCat("the status page has ", kMaxConnections,
                                   " connections, which is the most; try again\n")};
    }
    const bool is_post = request.method() == http::verb::post;
    if (!is_post && request.method() != http::verb::get) {
      return {.status = 405, .body = "this server takes only GET and POST\n"};
    }
    const std::string_view target = request.target();
    return handler_({is_post, std::string(target.substr(0, target.find('?'))),
                     TokenOf(request[http::field::authorization])});
  }

  const Handler handler_;
  const std::shared_ptr<TlsSource> tls_;  // Null for plain HTTP.
  // Each open connection holds a copy, so use_count() counts them.
  const std::shared_ptr<int> connections_ = std::make_shared<int>();
  asio::thread_pool threads_{kThreads};
};

}  // namespace

absl::StatusOr<std::shared_ptr<void>> StartHttpServer(const HostPort& address,
                                                      const std::optional<TlsConfig>& tls,
                                                      Handler handler) {
  absl::StatusOr<std::shared_ptr<TlsSource>> source = std::shared_ptr<TlsSource>();
  if (tls) source = TlsSource::Open(*tls, /*for_grpc=*/false);
  if (!source.ok()) return source.status();
  try {
    return std::make_shared<HttpServer>(address, *std::move(source), std::move(handler));
  } catch (const boost::system::system_error& error) {
    return absl::InvalidArgumentError(absl::StrCat("can't serve the status page on ",
                                                   address.ToText(), ": ", error.code().message()));
  }
}

}  // namespace weft::web
