#include "core/footprint/coverage.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace weft {
namespace {

// Numbers stay below this, so that no sum of a few of them overflows.
constexpr Int128 kHuge = Int128{1} << 56;

// Stores at all the points of a box.
struct Block {
  LinearForm offset;
  int64_t bytes = 0;
  Point first{};
  Point last{};
};

// Makes one dimension of two that every form sees only as `inner + extent * outer`, as it does a
// thread's index and its block's.
bool MergeTwoDimensions(Block& block, std::span<LinearForm> conditions, size_t count) {
  for (size_t inner = 0; inner < count; ++inner) {
    for (size_t outer = 0; outer < count && block.first[inner] == 0 && block.last[inner] > 0;
         ++outer) {
      const Int128 extent = Int128{block.last[inner]} + 1;
      const auto agrees = [&](const LinearForm& form) {
        return form.steps[inner] * extent == form.steps[outer];
      };
      const auto has_both = [&](const LinearForm& form) {
        return form.steps[inner] != 0 && form.steps[outer] != 0;
      };
      if (inner == outer || block.first[outer] != 0 || !agrees(block.offset) ||
          !std::ranges::all_of(conditions, agrees) || std::ranges::none_of(conditions, has_both)) {
        continue;
      }
      block.last[inner] =
          static_cast<int64_t>(std::min(kHuge, extent * (Int128{block.last[outer]} + 1) - 1));
      block.last[outer] = block.offset.steps[outer] = 0;
      for (LinearForm& condition : conditions) condition.steps[outer] = 0;
      return true;
    }
  }
  return false;
}

// Returns nothing unless the region's points are a box.
std::optional<Block> AsBlock(const Region& region) {
  Block block = {region.offset, region.use->bytes};
  std::vector<LinearForm> conditions = region.conditions;
  const size_t count = region.variables.size();
  for (size_t at = 0; at < count; ++at) {
    block.first[at] = region.variables[at].least;
    block.last[at] = region.variables[at].most;
    const auto has_it = [&](const LinearForm& form) { return form.steps[at] != 0; };
    const bool is_free = region.variables[at].kind != Case::Variable::Kind::kQuotient;
    if (!is_free && (has_it(block.offset) || std::ranges::any_of(conditions, has_it)))
      return std::nullopt;
  }
  while (MergeTwoDimensions(block, conditions, count)) {
  }
  Polytope box;
  for (size_t at = 0; at < count; ++at) box.AddVariable(block.first[at], block.last[at]);
  for (const LinearForm& condition : conditions) box.Require(condition);
  const Interval hull = box.Hull(block.offset);
  const auto always_holds = [&](const LinearForm& form) { return box.Hull(form).least >= 0; };
  if (box.IsPlainlyEmpty() || !std::ranges::all_of(conditions, always_holds) ||
      hull.least < -kHuge || hull.most > kHuge)
    return std::nullopt;
  // From here on each dimension starts at 0, and steps upwards.
  for (size_t at = 0; at < count; ++at) {
    const auto [least, most] = box.BoundsOf(at);
    block.last[at] = block.offset.steps[at] == 0 ? 0 : static_cast<int64_t>(most - least);
    block.offset.steps[at] = block.last[at] == 0 ? 0 : std::abs(block.offset.steps[at]);
  }
  block.offset.constant = static_cast<int64_t>(hull.least);
  return block;
}

// Returns the number of its bytes, if it has every one from its first to its last.
std::optional<int64_t> DenseLength(const Block& block) {
  std::array<std::pair<int64_t, int64_t>, kMaxVariables> steps_and_counts;
  for (size_t at = 0; at < kMaxVariables; ++at)
    steps_and_counts[at] = {block.offset.steps[at], block.last[at]};
  std::ranges::sort(steps_and_counts);
  int64_t length = block.bytes;
  for (const auto& [step, count] : steps_and_counts) {
    if (step > length) return std::nullopt;
    length += step * count;
  }
  return length;
}

}  // namespace

int64_t WrittenBytes(std::span<const Region> regions) {
  std::vector<Block> blocks;
  for (const Region& region : regions) {
    if (region.use->kind != MemoryUse::Kind::kStore || !region.is_exact) continue;
    if (const std::optional<Block> block = AsBlock(region)) blocks.push_back(*block);
  }
  // Stores to a struct's fields are each sparse, and dense together.
  const auto pattern = [](const Block& one) { return std::tie(one.offset.steps, one.last); };
  std::ranges::sort(
      blocks, {}, [&](const Block& one) { return std::tuple(pattern(one), one.offset.constant); });
  std::vector<std::pair<int64_t, int64_t>> intervals;
  for (auto next = blocks.begin(); next != blocks.end();) {
    Block joined = *next;
    const int64_t begin = joined.offset.constant;
    for (++next; next != blocks.end() && pattern(*next) == pattern(joined) &&
                 next->offset.constant <= begin + joined.bytes;
         ++next)
      joined.bytes = std::max(joined.bytes, next->offset.constant + next->bytes - begin);
    if (const std::optional<int64_t> length = DenseLength(joined))
      intervals.emplace_back(begin, begin + *length);
  }
  std::ranges::sort(intervals);
  int64_t written = 0;
  for (const auto& [begin, end] : intervals) {
    if (begin <= written) written = std::max(written, end);
  }
  return written;
}

}  // namespace weft
