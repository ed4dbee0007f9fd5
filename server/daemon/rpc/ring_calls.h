#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "base/ring_channel.h"
#include "google/protobuf/message_lite.h"
#include "server/daemon/engine/event_loop.h"
#include "server/daemon/machine/usage.h"
#include "server/daemon/rpc/caller.h"

namespace weft::local {

class RingCall;

// Serves the calls on one client's ring channel, one at a time. Use it only on the tenant's loop.
class RingCalls {
 public:
  // `on_closed` must destroy this object. Destroying it breaks the call in progress.
  RingCalls(api::Caller caller, std::unique_ptr<RingChannel> channel,
            absl::AnyInvocable<void() &&> on_closed);
  ~RingCalls();

 private:
  friend class RingCall;

  bool Poll(const absl::Status& socket);
  // Takes frames until the call has an unread request. Returns whether anything arrived.
  bool Receive();
  // Returns the next frame if it is complete. It fails if the tenant has no room for the frame.
  absl::StatusOr<std::optional<RingChannel::Frame>> NextFrame();
  void Take(const RingChannel::Frame& frame);
  void Send(uint8_t kind, const google::protobuf::MessageLite& message);
  void Break(const absl::Status& why);

  api::Caller caller_;
  const std::unique_ptr<RingChannel> channel_;
  const Usage& usage_;
  // These two charge for the channel's buffers.
  Charge incoming_;
  Charge outgoing_;
  absl::AnyInvocable<void() &&> on_closed_;
  std::shared_ptr<RingCall> call_;  // The most recently opened call.
  bool broken_ = false;
  EventLoop::Handle watch_;
};

}  // namespace weft::local
