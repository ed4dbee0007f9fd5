#include "server/daemon/access/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <cstring>
#include <utility>

#include "absl/time/clock.h"

namespace weft {
namespace {

constexpr absl::Duration kRefresh = absl::Seconds(10);

absl::Status Unusable(std::string_view key, const std::filesystem::path& file) {
  const auto error = ERR_peek_error();
  const char* reason = ERR_SYSTEM_ERROR(error) ? std::strerror(ERR_GET_REASON(error))
                                               : ERR_reason_error_string(error);
  ERR_clear_error();
  return absl::InvalidArgumentError(absl::StrCat(
      "can't use the tls ", key, " ", file.string(), ": ", reason == nullptr ? "unknown" : reason,
      "\n  give PEM files, with a key that is the certificate's and has no password"));
}

int ChooseHttp2(SSL* /*tls*/, const unsigned char** chosen, unsigned char* chosen_bytes,
                const unsigned char* offered, unsigned offered_bytes, void* /*argument*/) {
  static constexpr unsigned char kHttp2[] = {2, 'h', '2'};
  const int result = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_bytes,
                                           kHttp2, sizeof kHttp2, offered, offered_bytes);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

absl::StatusOr<TlsSource::Context> Load(const TlsConfig& tls, bool for_grpc) {
  ERR_clear_error();
  TlsSource::Context loaded(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* const context = loaded.get();
  if (context == nullptr) return Unusable("certificate", tls.certificate);
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20");
  // Sessions are not resumed, so each connection's certificate is checked, and none leaves state.
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  // By default OpenSSL would ask for a key's password on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_certificate_chain_file(context, tls.certificate.c_str()) != 1) {
    return Unusable("certificate", tls.certificate);
  }
  if (SSL_CTX_use_PrivateKey_file(context, tls.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return Unusable("key", tls.key);
  }
  if (!for_grpc) return loaded;
  SSL_CTX_set_alpn_select_cb(context, ChooseHttp2, nullptr);
  if (tls.client_ca.empty()) return loaded;
  if (SSL_CTX_load_verify_file(context, tls.client_ca.c_str()) != 1) {
    return Unusable("client_ca", tls.client_ca);
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  return loaded;
}

}  // namespace

absl::Status CheckTlsFiles(const TlsConfig& tls) { return Load(tls, /*for_grpc=*/true).status(); }

absl::StatusOr<std::shared_ptr<TlsSource>> TlsSource::Open(TlsConfig files, bool for_grpc) {
  absl::StatusOr<Context> first = Load(files, for_grpc);
  if (!first.ok()) return first.status();
  return std::shared_ptr<TlsSource>(new TlsSource(std::move(files), for_grpc, *std::move(first)));
}

TlsSource::TlsSource(TlsConfig files, bool for_grpc, Context first)
    : files_(std::move(files)),
      for_grpc_(for_grpc),
      context_(std::move(first)),
      loaded_(absl::Now()) {}

TlsSource::Context TlsSource::Current() {
  const absl::MutexLock lock(mutex_);
  if (const absl::Time now = absl::Now(); absl::AbsDuration(now - loaded_) >= kRefresh) {
    loaded_ = now;
    // If the files are partway through a renewal, the old context serves until the next try.
    context_ = Load(files_, for_grpc_).value_or(context_);
  }
  return context_;
}

}  // namespace weft
