// Rough times, which only pick what to try. They follow from the number of multiprocessors, since
// GPUs differ far less in what each of those does.
#pragma once

#include <algorithm>

#include "core/plan/specialise/candidates.h"

namespace weft {

constexpr double kOverlappedLaunchMicroseconds = 1;
constexpr double kBarrierMicroseconds = 0.05;
// For one multiprocessor, and counted by the thread.
constexpr double kInstructionsPerMicrosecond = 200e3;
constexpr double kLinesPerMicrosecond = 4e3;
constexpr double kBytesPerMicrosecond = 20e3;
constexpr double kThreadsOfAMultiprocessor = 2048;

// The time of the candidate as a launch of its own.
inline double MicrosecondsAlone(const Candidate& candidate, const Tuning& tuning) {
  double bytes = 0;
  for (const ArrayFootprint& array : candidate.footprints->arrays)
    bytes += (array.loads + array.stores) * std::min<double>(std::abs(array.steps[0]), 32);
  return kOverlappedLaunchMicroseconds +
         candidate.box().Volume() / tuning.multiprocessors *
             std::max(bytes / kBytesPerMicrosecond,
                      candidate.Instructions() / kInstructionsPerMicrosecond);
}

}  // namespace weft
