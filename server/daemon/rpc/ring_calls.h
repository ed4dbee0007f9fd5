// Serves the calls that come on one client's rings. All of this is for its tenant's loop.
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

class RingCalls {
 public:
  // `on_closed` must destroy this. Destroying it breaks the call in progress.
  RingCalls(api::Caller caller, std::unique_ptr<RingChannel> channel,
            absl::AnyInvocable<void() &&> on_closed);
  ~RingCalls();

 private:
  friend class RingCall;

  bool Poll(const absl::Status& socket);
  // Takes frames until the call holds a request that it has not read. Returns whether there were
  // any.
  bool Receive();
  // The next frame, unless its bytes are more than the tenant has room for.
  absl::StatusOr<std::optional<RingChannel::Frame>> NextFrame();
  void Take(const RingChannel::Frame& frame);
  void Send(uint8_t kind, const google::protobuf::MessageLite& message);
  void Break(const absl::Status& why);

  api::Caller caller_;
  const std::unique_ptr<RingChannel> channel_;
  const Usage& usage_;
  // These two are for the channel's buffers.
  Charge incoming_;
  Charge outgoing_;
  absl::AnyInvocable<void() &&> on_closed_;
  std::shared_ptr<RingCall> call_;  // The last one opened.
  bool broken_ = false;
  EventLoop::Handle watch_;
};

}  // namespace weft::local
