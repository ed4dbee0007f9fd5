// Reads and writes a connected socket, with or without TLS.
#pragma once

#include <grpc/event_engine/slice_buffer.h>
#include <openssl/types.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace weft::api {

// No function blocks. Only one thread at a time may use a Wire.
class Wire {
 public:
  enum class Outcome : uint8_t { kDone, kWaitToRead, kWaitToWrite, kBroken };

  // The caller keeps ownership of the socket. `tls` is null for a plain connection.
  Wire(int socket, SSL_CTX* tls);

  // Call this until it returns kDone, before any other function.
  Outcome Handshake();
  // The common name of the client's verified certificate, or "" if it sent none.
  std::string CommonName() const;

  // Returns kDone once it has read some bytes, and then shortens `buffer` to them.
  Outcome Receive(std::span<char>& buffer);
  // Removes from `data` the bytes that it sends. Call it again until it returns kDone.
  Outcome Send(grpc_event_engine::experimental::SliceBuffer& data);

 private:
  Outcome TlsOutcome(int result) const;
  Outcome SendPlain(grpc_slice_buffer& data) const;

  const int socket_;
  const bool secure_;
  std::unique_ptr<SSL, void (*)(SSL*)> tls_;
  std::string unsent_;  // OpenSSL must be given the same bytes until it has sent them all.
};

}  // namespace weft::api
