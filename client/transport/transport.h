// The two transports that carry a Connection's calls: gRPC, and rings in shared memory.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/transport/credentials.h"
#include "google/protobuf/message_lite.h"

namespace weft::client {

using Message = google::protobuf::MessageLite;

// One RPC. One thread may write while another reads. Destroying it before Finish() breaks it.
class Call {
 public:
  enum class Then : uint8_t { kPause, kMore, kClose };

  virtual ~Call() = default;

  // False once the call is known to have ended.
  virtual bool Write(const Message& request, Then then) = 0;
  virtual void CloseWrites() = 0;
  // False after the last response.
  virtual bool Read(Message& response) = 0;
  // Drops the remaining responses and returns the call's status. No thread may be writing.
  virtual absl::Status Finish() = 0;
  // Any thread may call this.
  virtual void Cancel() = 0;
};

struct Method {
  std::string_view name;  // A literal, such as "Run".
  bool streams_requests = false;
  bool streams_responses = false;
};

// Starts calls. A transport is thread-safe, and must outlive its calls.
class Transport {
 public:
  virtual ~Transport() = default;

  // Null if this transport can't carry the call.
  virtual std::unique_ptr<Call> Start(const Method& method, absl::Duration timeout) = 0;
  // Cancels every call in progress, and starts no more.
  virtual void Close() = 0;
};

// The gRPC transport never returns a null call. If it is closed, the call fails instead.
std::unique_ptr<Transport> MakeGrpcTransport(const std::string& address,
                                             const Credentials& credentials);
std::unique_ptr<Transport> MakeRingTransport(std::string side_socket, std::string_view token);

}  // namespace weft::client
