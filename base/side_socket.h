// The socket beside each of weftd's Unix sockets, for what gRPC can't carry: descriptors. A client
// sends one greeting. The daemon answers with one byte and a descriptor, or closes the connection.
#pragma once

#include <sys/un.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/channel_error.h"
#include "base/unique_fd.h"

namespace weft::local {

std::string SideSocketPath(std::string_view grpc_socket_path);
Fallible<sockaddr_un> SocketAddress(std::string_view path);

// Starts a greeting. A payload of `bytes` bytes follows.
struct GreetingHeader {
  enum class Purpose : uint32_t {
    // "WFR1": the payload is a token or empty, and the answer is a RingChannel's memory.
    kRings = 0x31524657,
    // "WFC1": the payload is a secret, and the answer is the descriptor that the secret claims.
    kClaim = 0x31434657,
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

// Connects as a client, sends the greeting, and waits up to `seconds` for the answer.
Fallible<Greeted> Greet(std::string_view path, std::string_view greeting, int seconds);

}  // namespace weft::local
