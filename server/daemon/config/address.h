// Parses and checks the addresses that weftd listens on.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

struct HostPort {
  std::string host;  // An IPv6 address is without its brackets.
  uint16_t port = 0;

  std::string ToText() const;
  // Only `localhost` and numeric addresses count: another name may come to mean anything.
  bool IsLoopback() const;
  bool operator==(const HostPort&) const = default;
};

absl::StatusOr<HostPort> ParseHostPort(std::string_view text);

struct ListenAddress {
  enum class Kind : uint8_t {
    kUnix,    // unix:PATH
    kTcp,     // HOST:PORT, with TLS if the config has it.
    kPlain,   // plain:HOST:PORT
    kHealth,  // health:HOST:PORT, plain, with only the health service.
  };

  Kind kind = Kind::kUnix;
  std::string path;
  HostPort tcp;

  std::string ToText() const;
  bool operator==(const ListenAddress&) const = default;
};

absl::StatusOr<ListenAddress> ParseListenAddress(std::string_view text);

// Refuses an address on which tokens would cross a network in the clear, unless the address starts
// with `plain:`.
absl::Status CheckPrivate(const ListenAddress& address, bool has_tls);

}  // namespace weft
