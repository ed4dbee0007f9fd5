#pragma once

#include "server/protocol/frame_socket.h"
#include "server/protocol/ring_message_channel.h"
#include "server/protocol/worker.h"

namespace weft {

// The two ends of the channel between weftd and a worker.
using ChannelToWorker = RingMessageChannel<ToWorker, FromWorker, RingEnd::kMaker>;
using ChannelToDaemon = RingMessageChannel<FromWorker, ToWorker, RingEnd::kJoiner>;

}  // namespace weft
