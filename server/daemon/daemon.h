// The daemon as a whole, from its start to its end.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace weft {

// As `weftd --help` describes them.
struct DaemonFlags {
  std::vector<std::string> listen;
  std::string config;
  bool check_config = false;
  std::string devices;
  std::optional<double> gpu_wait_seconds;
  std::optional<uint64_t> device_memory;
  std::string state_directory;
  std::string cache_directory;
  int spare_workers = 1;
  double idle_worker_seconds = 300;
  double drain_seconds = 30;
  std::string log_level = "info";
  int lifeline = -1;
};

// Serves until it is told to stop. An error says why it couldn't start.
absl::Status RunDaemon(const DaemonFlags& flags);

}  // namespace weft
