#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/graph/place.h"

namespace weft {

// One timed interval of a traced job.
struct TraceSpan {
  enum class Kind : uint8_t { kQueue, kCompile, kPlan, kBuild, kCopy, kTask };

  static constexpr size_t kMaxNameBytes = 200;  // Longer names are truncated.

  std::string name;
  Kind kind = Kind::kTask;
  std::optional<Place> place;  // None for the daemon's own work.
  int64_t begin_ns = 0;        // Of the steady clock, which every process here shares.
  int64_t end_ns = 0;
  bool critical = false;
};

// As the API spells it.
constexpr std::string_view KindName(TraceSpan::Kind kind) {
  constexpr std::string_view kNames[] = {"queue", "compile", "plan", "build", "copy", "task"};
  return kind < TraceSpan::Kind::kTask ? kNames[static_cast<int>(kind)] : "task";
}

}  // namespace weft
