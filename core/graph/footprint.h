// Works out a kernel's summary for one launch: which bytes of each pointer argument it touches.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/graph/summary.h"
#include "core/graph/task_arguments.h"

namespace weft {

// A launch's threads are the points of a box. A kernel's has its threads' three dimensions and then
// its blocks'. A for_each's has its indices.
constexpr size_t kLaunchDimensions = 6;
using LaunchPoint = std::array<int64_t, kLaunchDimensions>;

struct LaunchBox {
  LaunchPoint first{};
  LaunchPoint last{};

  bool operator==(const LaunchBox&) const = default;
};

// What a launch does through the pointers to one operand. Positions are in bytes from its start.
struct Footprint {
  // An access that surely happens.
  struct Extreme {
    int64_t byte = 0;
    bool stores = false;
    std::optional<LaunchPoint> point;  // Of a thread that makes it.
  };

  bool may_read = false;
  bool may_store = false;           // By a store that can go to no other operand.
  bool surely_reads_first = false;  // Before it can have stored anything there.
  int64_t written_bytes = 0;        // So many from the start are surely written.
  std::optional<Extreme> lowest;
  std::optional<Extreme> highest;
};

// Returns a footprint for each of `operands` operands. The summary mustn't be opaque, nor the box
// empty.
std::vector<Footprint> FootprintsOf(const Summary& summary, const TaskArguments& arguments,
                                    const LaunchBox& box, size_t operands);

}  // namespace weft
