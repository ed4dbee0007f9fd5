#include "server/worker/backend/block_parts.h"

#include <algorithm>

#include "core/plan/steps.h"

namespace weft {

BlockParts::BlockParts(const Block& block) : block_(block) {
  for (const Step& step : block.steps) firsts_.push_back(firsts_.back() + PartsOf(step));
}

uint32_t BlockParts::StepAt(uint32_t part) const {
  return std::ranges::upper_bound(firsts_, part) - firsts_.begin() - 1;
}

std::vector<StepParts> BlockParts::In(TimeSlice slice) const {
  std::vector<StepParts> steps;
  for (uint32_t step = StepAt(slice.begin); firsts_[step] < slice.end; ++step) {
    const auto [first, end] = OfStep(step);
    steps.push_back({step, std::max(first, slice.begin) - first, std::min(end, slice.end) - first});
  }
  return steps;
}

std::vector<uint32_t> BlockParts::Follows() const {
  std::vector<uint32_t> follows;
  for (const Step& step : block_.steps) {
    follows.push_back(step.after.empty() ? 0 : OfStep(Number(step.after.back())).end);
    for (uint32_t part = 1; part < PartsOf(step); ++part) follows.push_back(follows.size());
  }
  return follows;
}

}  // namespace weft
