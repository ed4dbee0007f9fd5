// The trials of `./dev soak`. Each starts a daemon of its own, and throws if it can't go on.
#pragma once

#include <cstdint>
#include <string>

#include "tests/soak/report.h"

namespace weft::test {

struct SoakFlags {
  double minutes = 30;
  int clients = 32;
  int tenants = 8;
  int64_t races = 0;
  int64_t restarts = 0;
  uint64_t seed = 0;
  std::string devices = "cpu,cpu";
  std::string device_memory;
  std::string cache_directory;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  bool sanitized = true;
#else
  bool sanitized = false;
#endif
};

// Clients run random checked programs on too little memory, while clients and workers are killed.
void Soak(const SoakFlags& flags, Report& report);

// Cancels, deadlines, frees, disconnects and worker deaths race with the completion of jobs.
void Race(const SoakFlags& flags, Report& report);

// The daemon is stopped and killed under clients that save, borrow, and suspend checked programs.
void Restart(const SoakFlags& flags, Report& report);

}  // namespace weft::test
