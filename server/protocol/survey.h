#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace weft {

struct SurveyRequest {
  std::vector<int> workers;  // The pids of those to audit.
  bool exercise = false;     // Also make sure that each device still does what it is told.
};

// A cpu device has the machine's memory, all of it free.
struct DeviceSurvey {
  std::string uuid;  // A GPU's 16 bytes, where the system tells.
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t context_bytes = 0;  // What any process takes just to use the device.
  // What each worker has taken beyond that and its slabs, where the system tells.
  std::vector<std::optional<uint64_t>> worker_bytes;
  std::string fault;  // Why it is unusable; empty if it is well.
};

}  // namespace weft
