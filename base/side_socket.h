// The socket beside each of weftd's Unix sockets, for what gRPC can't carry: descriptors. A client
// sends one greeting. The daemon answers with one byte and a descriptor, or closes the connection.
#pragma once

#include <sys/un.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace weft::local {

std::string SideSocketPath(std::string_view grpc_socket_path);
absl::StatusOr<sockaddr_un> SocketAddress(std::string_view path);

// `bytes` more follow it.
struct GreetingHeader {
  enum class Purpose : uint32_t {
    kRings =
        0x31524657,  // "WFR1". A token follows, or nothing. The answer is a RingChannel's memory.
    kClaim = 0x31434657,  // "WFC1". A secret follows. The answer is the descriptor that it claims.
  };
  static constexpr uint32_t kMaxBytes = 1024;

  Purpose purpose{};
  uint32_t bytes = 0;
};

std::string MakeGreeting(GreetingHeader::Purpose purpose, std::string_view payload);

struct Greeted {
  UniqueFd socket;
  UniqueFd answer;
};

// The client's side. It waits for the answer, for `seconds` at most.
absl::StatusOr<Greeted> Greet(std::string_view path, std::string_view greeting, int seconds);

}  // namespace weft::local
