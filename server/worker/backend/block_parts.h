#pragma once

#include <cstdint>
#include <vector>

#include "core/plan/plan.h"
#include "core/schedule/time_slice.h"

namespace weft {

// Parts [begin, end) of one step.
struct StepParts {
  uint32_t step = 0;
  uint32_t begin = 0;
  uint32_t end = 0;
};

// Numbers the parts of a block's steps, in order. See PartsOf.
class BlockParts {
 public:
  explicit BlockParts(const Block& block);

  TimeSlice All() const { return {0, firsts_.back()}; }
  uint32_t StepAt(uint32_t part) const;
  TimeSlice OfStep(uint32_t step) const { return {firsts_[step], firsts_[step + 1]}; }
  // The consecutive steps that a slice covers. Only the first and the last can be partial.
  std::vector<StepParts> In(TimeSlice slice) const;
  // For each part, one more than the number of the last part that it depends on, or 0. For Slicer.
  std::vector<uint32_t> Follows() const;

 private:
  const Block& block_;
  std::vector<uint32_t> firsts_ = {0};
};

}  // namespace weft
