#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/support/sync_stream.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <optional>
#include <sstream>
#include <unordered_set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/status_macros.h"
#include "client/transport/error.h"
#include "client/transport/transport.h"
#include "google/protobuf/empty.pb.h"

namespace weft::client {
namespace {

absl::Status ReadPem(const std::string& path, std::string_view what, std::string& text) {
  if (path.empty()) return absl::OkStatus();
  const std::ifstream file(path);
  if (!file) {
    return absl::InvalidArgumentError(
        absl::StrCat("can't read the ", what, " ", path, ": ", std::strerror(errno)));
  }
  text = (std::ostringstream() << file.rdbuf()).str();
  if (text.contains("-----BEGIN ")) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the ", what, " ", path, " is not a PEM file\n  convert it with openssl"));
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Secure(bool tls,
                                                                 const Credentials& credentials) {
  if (!std::ranges::all_of(credentials.token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        "the token has a space, a line break or a character outside ASCII in it");
  }
  if (!tls) return grpc::InsecureChannelCredentials();
  if (credentials.cert_file.empty() != credentials.key_file.empty()) {
    return absl::InvalidArgumentError("a client certificate and its key go together: give both");
  }
  grpc::SslCredentialsOptions options;
  WEFT_RETURN_IF_ERROR(ReadPem(credentials.ca_file, "CA certificate", options.pem_root_certs));
  WEFT_RETURN_IF_ERROR(
      ReadPem(credentials.cert_file, "client certificate", options.pem_cert_chain));
  WEFT_RETURN_IF_ERROR(ReadPem(credentials.key_file, "client key", options.pem_private_key));
  return grpc::SslCredentials(options);
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& address, bool tls,
                                                           const Credentials& credentials) {
  // OpenSSL's cleanup at exit would race with the threads that gRPC leaves running.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  WEFT_ASSIGN_OR_RETURN(const auto security, Secure(tls, credentials));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Without pings, a call would wait for ever on a machine that has vanished. Servers with gRPC's
  // defaults hang up on more than a ping in five minutes.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 360'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // An error travels in the trailers, and a compiler's can be long.
  arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 4 << 20);
  return grpc::CreateCustomChannel(address, security, arguments);
}

class FailedCall final : public Call {
 public:
  explicit FailedCall(absl::Status status) : status_(std::move(status)) {}

  bool Write(const Message& /*request*/, Then /*then*/) override { return false; }
  void CloseWrites() override {}
  bool Read(Message& /*response*/) override { return false; }
  absl::Status Finish() override { return status_; }
  void Cancel() override {}

 private:
  const absl::Status status_;
};

class GrpcTransport final : public Transport {
 public:
  GrpcTransport(const std::string& address, const Credentials& credentials)
      : address_(address),
        token_(credentials.token),
        tls_(!address.starts_with("unix:") && !credentials.plaintext),
        channel_(OpenChannel(address, tls_, credentials)) {}

  std::unique_ptr<Call> Start(const Method& method, absl::Duration timeout) override {
    absl::ReleasableMutexLock lock(mutex_);
    const absl::StatusOr<std::shared_ptr<grpc::Channel>> channel = channel_;
    lock.Release();
    if (!channel.ok()) return std::make_unique<FailedCall>(channel.status());
    return std::make_unique<GrpcCall>(*this, **channel, method, timeout);
  }

  void Close() override {
    const absl::MutexLock lock(mutex_);
    // The socket closes with the last call. gRPC logs it if a daemon that stops gets there first.
    channel_ = absl::CancelledError("the connection is closed");
    for (grpc::ClientContext* call : calls_) call->TryCancel();
  }

 private:
  // On the wire every kind of call is a pair of streams.
  class GrpcCall final : public Call {
   public:
    GrpcCall(GrpcTransport& transport, grpc::Channel& channel, const Method& method,
             absl::Duration timeout)
        : transport_(transport), path_(absl::StrCat("/weft.v1.Weft/", method.name)) {
      if (timeout != absl::InfiniteDuration()) {
        context_.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
      }
      if (!transport.token_.empty()) {
        context_.AddMetadata("authorization", "Bearer " + transport.token_);
      }
      context_.set_initial_metadata_corked(!method.streams_requests);
      {
        const absl::MutexLock lock(transport.mutex_);
        transport.calls_.insert(&context_);
        if (!transport.channel_.ok()) context_.TryCancel();
      }
      using grpc::internal::RpcMethod;
      stream_.reset(grpc::internal::ClientReaderWriterFactory<Message, Message>::Create(
          &channel, RpcMethod(path_.c_str(), RpcMethod::BIDI_STREAMING), &context_));
    }

    ~GrpcCall() override {
      if (!status_) Cancel();
      Finish().IgnoreError();
      const absl::MutexLock lock(transport_.mutex_);
      transport_.calls_.erase(&context_);
    }

    bool Write(const Message& request, Then then) override {
      grpc::WriteOptions options;
      if (then == Then::kMore) options.set_buffer_hint();
      if (then == Then::kClose) options.set_last_message();
      return stream_->Write(request, options);
    }

    void CloseWrites() override { stream_->WritesDone(); }

    bool Read(Message& response) override {
      all_read_ = all_read_ || !stream_->Read(&response);
      return !all_read_;
    }

    absl::Status Finish() override {
      for (google::protobuf::Empty dropped; Read(dropped);) {
      }
      if (!status_) {
        const grpc::Status status = stream_->Finish();
        status_ = transport_.Convert(status, cancelled_);
      }
      return *status_;
    }

    void Cancel() override {
      cancelled_ = true;
      context_.TryCancel();
    }

   private:
    GrpcTransport& transport_;
    const std::string path_;
    grpc::ClientContext context_;
    std::unique_ptr<grpc::ClientReaderWriter<Message, Message>> stream_;
    bool all_read_ = false;
    std::atomic<bool> cancelled_ = false;
    std::optional<absl::Status> status_;
  };

  absl::Status Convert(const grpc::Status& status, bool is_cancelled_here) {
    if (status.ok()) return absl::OkStatus();
    v1::StatusDetails details;
    v1::Error error;
    if (details.ParseFromString(status.error_details())) {
      for (const auto& detail : details.details()) {
        if (detail.UnpackTo(&error)) return ToStatus(error);
      }
    }
    if (status.error_code() == grpc::CANCELLED && !is_cancelled_here) {
      // gRPC cancels the calls that are open when a daemon stops.
      const absl::MutexLock lock(mutex_);
      if (channel_.ok()) {
        return absl::UnavailableError(absl::StrCat("the daemon at ", address_, " has stopped"));
      }
    }
    const std::string message = status.error_message();
    if (status.error_code() != grpc::UNAVAILABLE) {
      return {static_cast<absl::StatusCode>(status.error_code()), message};
    }
    if (tls_ && absl::AsciiStrToLower(message).contains("handshake")) {
      return absl::UnavailableError(
          absl::StrCat("no TLS connection to ", address_, ": ", message,
                       "\n  check that the daemon serves TLS, that the CA signed its certificate, "
                       "and that the certificate names this host"));
    }
    // gRPC's message ends with the system's reason, after several layers of its own.
    const size_t colon = message.rfind(": ");
    return absl::UnavailableError(
        absl::StrCat("no daemon answers at ", address_, ": ",
                     message.substr(colon == message.npos ? 0 : colon + 2),
                     "\n  check that weftd is running, and that it listens there"));
  }

  const std::string address_;
  const std::string token_;
  const bool tls_;
  absl::Mutex mutex_;
  absl::StatusOr<std::shared_ptr<grpc::Channel>> channel_ ABSL_GUARDED_BY(mutex_);
  std::unordered_set<grpc::ClientContext*> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Transport> MakeGrpcTransport(const std::string& address,
                                             const Credentials& credentials) {
  return std::make_unique<GrpcTransport>(address, credentials);
}

}  // namespace weft::client
