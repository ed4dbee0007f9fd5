#pragma once

#include <cstdint>
#include <string>

namespace weft {

// How the daemon's processes name a device's GPU to each other. An ordinal wouldn't do, since the
// ordinals shift when a GPU is lost.
struct KnownGpu {
  std::string uuid;    // 16 bytes. Under MIG it is the instance's.
  uint32_t peers = 0;  // A bit for each device with whose GPU this one copies directly.
};

// What the device manager found out about a device when it started.
struct DeviceFacts {
  bool cuda = false;
  int ordinal = 0;  // Among the GPUs.
  KnownGpu gpu;
  std::string name;
  int architecture = 0;      // 90 for an H100.
  uint64_t free_bytes = 0;   // At start-up. A cpu device reports the machine's memory.
  uint64_t granularity = 0;  // A slab's size is a multiple of this.
  // A cpu device keeps these, and so is planned for as a very small GPU.
  uint32_t multiprocessors = 2;
  uint32_t shared_bytes = 48 << 10;  // The most that a block can have.
};

}  // namespace weft
