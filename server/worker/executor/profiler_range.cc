#include "server/worker/executor/profiler_range.h"

#include <nvtx3/nvToolsExt.h>

namespace weft {

ProfilerRange::ProfilerRange(const char* name) { nvtxRangePushA(name); }

ProfilerRange::~ProfilerRange() { nvtxRangePop(); }

}  // namespace weft
