#pragma once

#include <cstdint>
#include <map>

#include "server/devices/cuda/gpu.h"

namespace weft {

// The device memory of each process on the GPU, by pid. It is empty without the driver's management
// library, or where that keeps such figures to itself.
std::map<int, uint64_t> MemoryByProcess(const cuda::Gpu& gpu);

}  // namespace weft
