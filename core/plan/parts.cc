#include "core/plan/parts.h"

namespace weft {
namespace {

bool Meet(const Box& a, const Box& b) {
  for (size_t d = 0; d < a.begin.size(); ++d) {
    if (a.begin[d] >= b.begin[d] + b.extents[d] || b.begin[d] >= a.begin[d] + a.extents[d])
      return false;
  }
  return true;
}

bool Contains(const Box& outer, const Box& inner) {
  for (size_t d = 0; d < outer.begin.size(); ++d) {
    if (inner.begin[d] < outer.begin[d] ||
        inner.begin[d] + inner.extents[d] > outer.begin[d] + outer.extents[d])
      return false;
  }
  return true;
}

std::pair<int64_t, int64_t> RowsOf(const Box& box) {
  if (box.begin.empty()) return {0, 1};
  return {box.begin[0], box.begin[0] + box.extents[0]};
}

}  // namespace

void PartUsers::AppendConflicts(const Part& part, std::vector<StepId>& after) const {
  const auto [begin, end] = RowsOf(part.box);
  for (const Use& use : uses_) {
    if (use.begin < end && begin < use.end && (use.write || part.write) && Meet(use.box, part.box))
      after.push_back(use.step);
  }
}

void PartUsers::Record(const Part& part, StepId step) {
  if (ElementCount(part.box.extents) == 0) return;
  const auto [begin, end] = RowsOf(part.box);
  // Whatever would wait for such a use waits for this step, which has waited for it.
  if (part.write) {
    std::erase_if(uses_, [&](const Use& use) {
      return use.begin >= begin && use.end <= end && Contains(part.box, use.box);
    });
  }
  uses_.push_back({begin, end, step, part.write, part.box});
}

}  // namespace weft
