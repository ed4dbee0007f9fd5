#pragma once

#include "absl/status/status.h"
#include "server/protocol/worker_channels.h"
#include "server/worker/executor/executor.h"

namespace weft {

// The worker's event loop. It returns OK when weftd closes the channel, and otherwise why the
// worker can't go on. `progress_fd` is the back end's.
absl::Status Serve(Executor& executor, ChannelToDaemon& channel, int progress_fd);

}  // namespace weft
