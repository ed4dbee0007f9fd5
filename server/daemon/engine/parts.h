#pragma once

#include "server/daemon/engine/data_store.h"
#include "server/daemon/engine/deferred_work.h"
#include "server/daemon/engine/in_flight_jobs.h"
#include "server/daemon/engine/memory.h"
#include "server/daemon/engine/plan_cache.h"
#include "server/daemon/engine/worker_connection.h"
#include "server/daemon/machine/machine.h"

namespace weft {

// An engine's state, for those of its parts that act on all of it.
struct EngineParts {
  Machine& machine;
  DeferredWork& deferred_work;
  Memory& memory;
  DataStore& data_store;
  WorkerConnection& worker;
  PlanCache& plans;
  InFlightJobs& in_flight;
};

}  // namespace weft
