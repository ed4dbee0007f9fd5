#pragma once

#include <filesystem>

#include "server/daemon/engine/event_loop.h"
#include "server/daemon/engine/worker.h"
#include "server/daemon/machine/spare_workers.h"
#include "server/daemon/machine/turns.h"

namespace weft {

// Starts workers that are sandboxed processes, which may read the kernels in `cache_directory` and
// take their turns on the devices through `scheduler_client`. The references must outlive them.
StartWorker ProcessWorkers(EventLoop& loop, SpareWorkers& spares, SchedulerClient& scheduler_client,
                           std::filesystem::path cache_directory);

}  // namespace weft
