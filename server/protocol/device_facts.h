#pragma once

#include <cstdint>
#include <string>

namespace weft {

// What the device manager found out about a device when it started.
struct DeviceFacts {
  bool cuda = false;
  int ordinal = 0;  // Among the GPUs.
  std::string name;
  int architecture = 0;      // 90 for an H100.
  uint64_t free_bytes = 0;   // At start-up. A cpu device reports the machine's memory.
  uint64_t granularity = 0;  // A slab's size is a multiple of this.
};

}  // namespace weft
