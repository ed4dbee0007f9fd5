// Starts the daemon, runs it, and stops it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

// The command-line flags. `weftd --help` describes them.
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
  std::string specialise = "auto";
  double idle_worker_seconds = 300;
  double drain_seconds = 30;
  double suspend_seconds = 20;
  std::string log_level = "info";
  int lifeline = -1;
};

// Whether the shutdown kept all named data and all the jobs that were on disk.
enum class Stopped : uint8_t { kKeptAll, kLostSome };

// Serves until a signal or the lifeline stops it. An error says why the daemon couldn't start.
absl::StatusOr<Stopped> RunDaemon(const DaemonFlags& flags);

}  // namespace weft
