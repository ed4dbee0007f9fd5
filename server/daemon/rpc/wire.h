// The bytes of a connected socket, in the clear or through TLS.
#pragma once

#include <grpc/event_engine/slice_buffer.h>
#include <openssl/types.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace weft::api {

// Nothing here blocks. It is for one thread at a time.
class Wire {
 public:
  enum class Outcome : uint8_t { kDone, kWaitToRead, kWaitToWrite, kBroken };

  // It borrows the socket. `tls` is null for a plain one.
  Wire(int socket, SSL_CTX* tls);

  // Call it until it is done, before anything else.
  Outcome Handshake();
  // The common name of the client's certificate, if it sent one, which has then been verified.
  std::string CommonName() const;

  // It is done once it has some bytes, and then shortens `buffer` to those.
  Outcome Receive(std::span<char>& buffer);
  // Takes from `data` what it sends. Call it again until it is done.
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
