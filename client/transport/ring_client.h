// The client's end of calls over rings, with messages as bytes. The C++ client and the Python
// client's extension both build on it, so it links no library; see base/channel_error.h.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/ring_calls.h"
#include "base/ring_channel.h"
#include "client/transport/doorbell.h"

namespace weft::client {

class RingCall;

// Gives each call a channel to itself, so none holds up another, and breaking one is closing its
// socket. It is thread-safe, and must outlive its calls.
class RingClient {
 public:
  RingClient(std::string side_socket, std::string_view token);

  // Returns null if the call must go by gRPC, which either does without rings or says what is
  // wrong. The daemon learns of the call with its first Send or Flush.
  std::unique_ptr<RingCall> Start(std::string_view method);
  // Cancels every call in progress, and starts no more.
  void Close();

 private:
  friend class RingCall;

  std::unique_ptr<local::RingChannel> TakeIdleChannel();
  std::unique_ptr<local::RingChannel> Connect() const;

  const std::string side_socket_;
  const std::string greeting_;
  std::mutex mutex_;  // Guards the members below.
  std::vector<std::unique_ptr<local::RingChannel>> idle_;
  std::unordered_set<RingCall*> calls_;
  bool closed_ = false;
};

// One call. Any number of threads may send, while one at a time reads. Destroying it before its end
// breaks it off. The methods that wait return false if the deadline or a signal comes first.
class RingCall {
 public:
  ~RingCall();

  // Queues a frame, to which `append` adds the bytes, and sends as much as fits. A thread that
  // waits in AwaitSent or AwaitResponse sends the rest.
  void Send(local::CallFrame kind, absl::FunctionRef<void(std::string&)> append);
  bool Flush();  // Returns true if nothing remains to be sent.
  // Waits until nothing is left to send, or nothing more can be sent.
  bool AwaitSent(Deadline deadline);
  // Whether the call is known to be over, so that sending is of no use.
  bool stopped() const { return stopped_ || doorbell_.closed(); }
  // Whether the daemon has sent bytes that the reader has yet to look at.
  bool Arrived() const { return channel_->Arrived(); }

  enum class Waiting : uint8_t { kSpinFirst, kSleep };
  // Waits until there is a response, or the call has ended. A response stays until Pop.
  bool AwaitResponse(Deadline deadline, Waiting waiting = Waiting::kSpinFirst);
  const std::optional<std::string_view>& response() const { return response_; }
  void Pop() { response_.reset(); }
  // Set once the call has ended: the daemon's serialized Error, which is empty after success, or
  // else what broke the channel.
  const std::optional<local::Fallible<std::string>>& ending() const { return ending_; }

  // For a reader that will poll fd() itself. Asks the daemon to make it readable when it next
  // sends, and returns false if there is something to read already.
  bool Rest();
  int fd() const { return channel_->fd(); }

  // Any thread may call this.
  void Cancel();

 private:
  friend class RingClient;

  RingCall(RingClient& client, std::unique_ptr<local::RingChannel> channel);

  void FlushLocked();
  // Returns true if there is a response or an ending.
  bool Look();
  bool Spin(Deadline deadline);

  RingClient& client_;
  std::unique_ptr<local::RingChannel> channel_;
  Doorbell doorbell_;
  std::mutex sending_;  // Guards the channel's sending side.
  std::atomic<bool> unsent_ = true;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> stopped_ = false;
  // Only the reading thread uses these.
  std::optional<std::string_view> response_;
  std::optional<local::Fallible<std::string>> ending_;
};

}  // namespace weft::client
