#include "server/daemon/config/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/daemon/check/names.h"

namespace weft {

std::string HostPort::ToText() const {
  return host.contains(':') ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

bool HostPort::IsLoopback() const {
  if (in_addr v4{}; inet_pton(AF_INET, host.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  if (in6_addr v6{}; inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

absl::StatusOr<HostPort> ParseHostPort(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = absl::ConsumePrefix(&host, "[");
  const auto allowed = [&](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || (bracketed && c == ':');
  };
  uint32_t port = 0;
  if (colon == text.npos || bracketed != absl::ConsumeSuffix(&host, "]") || host.empty() ||
      !std::ranges::all_of(host, allowed) || !absl::SimpleAtoi(text.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat(check::Quote(text), " is not HOST:PORT, such as 127.0.0.1:7600 or [::]:7600"));
  }
  return HostPort{absl::AsciiStrToLower(host), static_cast<uint16_t>(port)};
}

std::string ListenAddress::ToText() const {
  if (kind == Kind::kUnix) return "unix:" + path;
  if (kind == Kind::kTcp) return tcp.ToText();
  return (kind == Kind::kPlain ? "plain:" : "health:") + tcp.ToText();
}

absl::StatusOr<ListenAddress> ParseListenAddress(std::string_view text) {
  using Kind = ListenAddress::Kind;
  std::string_view rest = text;
  if (absl::ConsumePrefix(&rest, "unix:") && !rest.empty()) {
    return ListenAddress{Kind::kUnix, std::filesystem::path(rest).lexically_normal()};
  }
  Kind kind = Kind::kTcp;
  if (absl::ConsumePrefix(&rest, "plain:")) {
    kind = Kind::kPlain;
  } else if (absl::ConsumePrefix(&rest, "health:")) {
    kind = Kind::kHealth;
  }
  const absl::StatusOr<HostPort> tcp = ParseHostPort(rest);
  if (tcp.ok()) return ListenAddress{.kind = kind, .tcp = *tcp};
  return absl::InvalidArgumentError(
      absl::StrCat("can't listen on ", check::Quote(text),
                   ": give unix:PATH, HOST:PORT, plain:HOST:PORT or health:HOST:PORT"));
}

absl::Status CheckPrivate(const ListenAddress& address, bool has_tls) {
  if (address.kind != ListenAddress::Kind::kTcp || has_tls || address.tcp.IsLoopback()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "won't listen on ", address.ToText(),
      " without TLS, as tokens and data would cross the network in the clear\n  give the config a "
      "tls section, or ask for plain:",
      address.ToText()));
}

}  // namespace weft
