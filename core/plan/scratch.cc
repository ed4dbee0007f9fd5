#include "core/plan/scratch.h"

#include <algorithm>
#include <iterator>

namespace weft {
namespace {

// Reusing memory orders steps that could have run side by side, so it begins only past this size.
constexpr uint64_t kBytesBeforeReuse = 64 << 20;

}  // namespace

Scratch::Scratch(PlanBuilder& builder, Place place, uint64_t limit)
    : builder_(builder),
      place_(place),
      limit_(limit),
      ranges_(std::min(limit, kBytesBeforeReuse)) {}

std::optional<BufferId> Scratch::Take(uint64_t bytes, const std::string& name) {
  const uint64_t padded = RoundUp(bytes, kBufferAlignment);
  std::optional<uint64_t> offset = ranges_.Take(padded);
  if (!offset && ranges_.GrowToFit(padded, limit_)) offset = ranges_.Take(padded);
  if (!offset) return std::nullopt;

  Plan& plan = builder_.plan();
  if (!region_) region_ = plan.regions.Add({place_, 0});
  plan.regions[*region_].bytes = std::max(plan.regions[*region_].bytes, *offset + padded);
  const BufferId buffer = builder_.AddBuffer({*region_, *offset, bytes, name});
  Occupy(*offset, *offset + padded, buffer);
  return buffer;
}

void Scratch::GiveBack(BufferId buffer) {
  const Buffer& range = builder_.plan().buffers[buffer];
  ranges_.GiveBack(range.offset, RoundUp(range.bytes, kBufferAlignment));
}

void Scratch::Occupy(uint64_t begin, uint64_t end, BufferId buffer) {
  auto next = occupants_.upper_bound(begin);
  if (next != occupants_.begin() && std::prev(next)->second.end > begin) --next;
  while (next != occupants_.end() && next->first < end) {
    const auto [start, former] = *next;
    builder_.Inherit(buffer, former.buffer);
    occupants_.erase(next);
    if (start < begin) occupants_.emplace(start, Occupant{begin, former.buffer});
    if (former.end > end) occupants_.emplace(end, former);
    next = occupants_.lower_bound(begin);
  }
  occupants_.emplace(begin, Occupant{end, buffer});
}

}  // namespace weft
