#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace weft {

// Asks the device manager for each device's health and use of memory.
struct SurveyRequest {
  std::vector<int> workers;  // The pids of the workers whose memory to measure.
  bool exercise = false;     // Also test that each device still works.
};

// The state of one device. A cpu device reports the machine's memory, all of it as free.
struct DeviceSurvey {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t context_bytes = 0;  // What any process takes just to use the device.
  // What each requested worker uses beyond its context and its slabs, if the system reports it.
  std::vector<std::optional<uint64_t>> worker_bytes;
  std::string fault;  // Why the device is unusable; empty if it is healthy.
};

}  // namespace weft
