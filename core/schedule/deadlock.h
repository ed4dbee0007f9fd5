#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace weft {

// An unfinished job, or an operation on data.
struct Contender {
  struct Use {
    uintptr_t data = 0;
    bool exclusive = false;
  };

  bool queued = false;                 // It waits for those before it that use its data.
  std::optional<std::string> awaited;  // The event that it is waiting for now.
  std::vector<std::string> signals;    // Those that it may yet signal.
  std::vector<Use> uses;
};

// The waiting jobs whose event only stuck jobs would signal: other such waiters, or those queued
// behind them. Started ones come first, and then the queue in order. An event that no other job
// signals is a client's to signal, as is the first of an event that jobs pass from one to the next.
std::vector<size_t> FindDeadlocked(std::span<const Contender> contenders);

}  // namespace weft
