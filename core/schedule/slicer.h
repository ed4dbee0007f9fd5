#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "core/schedule/time_slice.h"

namespace weft {

// Cuts one block into slices of about a given time, learning from the times that they take.
//
// Every slice is a node of one binary tree over the parts. So however the times and the wanted
// length wander, a block has fewer than two slices for each part, and each is worth caching.
class Slicer {
 public:
  using Time = std::chrono::duration<double, std::nano>;

  // `follows` has, for each part, one more than the index of the last part that it waits for, or 0.
  explicit Slicer(std::vector<uint32_t> follows);

  uint32_t parts() const { return follows_.size(); }

  // `begin` is 0 or the end of a slice. The result is longer than `length` only if it is one part,
  // or parts that run side by side, which would take no less time alone.
  TimeSlice Next(uint32_t begin, Time length) const;
  // Infinite until something has been measured.
  Time Estimate(TimeSlice slice) const;
  void Record(TimeSlice slice, Time took);

 private:
  size_t NodeOf(uint32_t begin, uint32_t width) const { return (leaves_ + begin) / width; }
  double Cost(uint32_t begin, uint32_t width) const;
  double CostOfHalves(uint32_t begin, uint32_t width) const;
  bool MayOverlap(uint32_t begin, uint32_t width) const;

  std::vector<uint32_t> follows_;
  uint32_t leaves_;
  // A heap, with 0 for what has not been measured. A leaf has its nanoseconds, and any other node
  // its time over the sum of its halves'.
  std::vector<double> nodes_;
  double recent_part_;  // The time assumed for a part that has not been measured.
};

}  // namespace weft
