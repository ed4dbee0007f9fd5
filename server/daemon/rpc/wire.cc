#include "server/daemon/rpc/wire.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace weft::api {

Wire::Wire(int socket, SSL_CTX* tls)
    : socket_(socket), secure_(tls != nullptr), tls_(secure_ ? SSL_new(tls) : nullptr, SSL_free) {
  if (tls_ && SSL_set_fd(tls_.get(), socket) != 1) tls_ = nullptr;
}

Wire::Outcome Wire::TlsOutcome(int result) const {
  switch (SSL_get_error(tls_.get(), result)) {
    case SSL_ERROR_NONE:
      return Outcome::kDone;
    case SSL_ERROR_WANT_READ:
      return Outcome::kWaitToRead;
    case SSL_ERROR_WANT_WRITE:
      return Outcome::kWaitToWrite;
    default:
      return Outcome::kBroken;
  }
}

Wire::Outcome Wire::Handshake() {
  if (!secure_) return Outcome::kDone;
  if (!tls_) return Outcome::kBroken;
  // OpenSSL's error queue is per thread, and may still hold another connection's error.
  ERR_clear_error();
  return TlsOutcome(SSL_accept(tls_.get()));
}

std::string Wire::CommonName() const {
  const X509* const certificate = tls_ ? SSL_get0_peer_certificate(tls_.get()) : nullptr;
  if (certificate == nullptr || SSL_get_verify_result(tls_.get()) != X509_V_OK) return "";
  const X509_NAME* const subject = X509_get_subject_name(certificate);
  const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  if (index < 0) return "";
  unsigned char* text = nullptr;
  const int length =
      ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
  if (length < 0) return "";
  std::string name(reinterpret_cast<const char*>(text), length);
  OPENSSL_free(text);
  return name;
}

Wire::Outcome Wire::Receive(std::span<char>& buffer) {
  if (!secure_) {
    const ssize_t count = TEMP_FAILURE_RETRY(recv(socket_, buffer.data(), buffer.size(), 0));
    if (count <= 0) return count < 0 && errno == EAGAIN ? Outcome::kWaitToRead : Outcome::kBroken;
    buffer = buffer.first(count);
    return Outcome::kDone;
  }
  ERR_clear_error();
  size_t received = 0;
  Outcome outcome = Outcome::kDone;
  while (outcome == Outcome::kDone && received < buffer.size()) {
    size_t count = 0;
    outcome =
        TlsOutcome(SSL_read_ex(tls_.get(), &buffer[received], buffer.size() - received, &count));
    if (outcome == Outcome::kDone) received += count;
  }
  if (received == 0) return outcome;
  buffer = buffer.first(received);
  return Outcome::kDone;
}

Wire::Outcome Wire::Send(grpc_event_engine::experimental::SliceBuffer& data) {
  constexpr size_t kTlsRecordBytes = 16 << 10;
  if (!secure_) return SendPlain(*data.c_slice_buffer());
  ERR_clear_error();
  while (!unsent_.empty() || data.Length() > 0) {
    if (unsent_.empty()) {
      unsent_.resize(std::min(data.Length(), kTlsRecordBytes));
      data.MoveFirstNBytesIntoBuffer(unsent_.size(), unsent_.data());
    }
    size_t sent = 0;
    const Outcome outcome =
        TlsOutcome(SSL_write_ex(tls_.get(), unsent_.data(), unsent_.size(), &sent));
    if (outcome != Outcome::kDone) return outcome;
    unsent_.clear();
  }
  return Outcome::kDone;
}

Wire::Outcome Wire::SendPlain(grpc_slice_buffer& data) const {
  while (data.length > 0) {
    std::array<iovec, 256> parts;  // NOLINT(*-member-init): Only those that are set are read.
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = std::min(data.count, parts.size())};
    for (size_t index = 0; index < message.msg_iovlen; ++index) {
      grpc_slice& slice = data.slices[index];
      parts[index] = {GRPC_SLICE_START_PTR(slice), GRPC_SLICE_LENGTH(slice)};
    }
    const ssize_t count = TEMP_FAILURE_RETRY(sendmsg(socket_, &message, MSG_NOSIGNAL));
    if (count < 0) return errno == EAGAIN ? Outcome::kWaitToWrite : Outcome::kBroken;
    grpc_event_engine::experimental::SliceBuffer sent;
    grpc_slice_buffer_move_first(&data, count, sent.c_slice_buffer());
  }
  return Outcome::kDone;
}

}  // namespace weft::api
