// Finds jobs that wait for each other's events.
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

  bool queued = false;                 // It waits for earlier contenders that use its data.
  std::optional<std::string> awaited;  // The event that it is waiting for now.
  std::vector<std::string> signals;    // The events that it may still signal.
  std::vector<Use> uses;
};

// Returns the indices of the waiting jobs whose event only stuck jobs would signal. A job is stuck
// if it is such a waiter, or is queued behind one. `contenders` must list the started ones first,
// and then the queue in order.
//
// A client is assumed to signal any event that no other job signals, and to send the first signal
// of an event that jobs pass from one to the next.
std::vector<size_t> FindDeadlocked(std::span<const Contender> contenders);

}  // namespace weft
