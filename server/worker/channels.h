#pragma once

#include "server/base/channel.h"
#include "server/worker/protocol.h"

namespace weft {

using ChannelToWorker = Channel<ToWorker, FromWorker>;
using ChannelToDaemon = Channel<FromWorker, ToWorker>;

}  // namespace weft
