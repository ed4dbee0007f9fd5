#include "core/memory/range_allocator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace weft {
namespace {

TEST(RangeAllocator, TakesLastWhatWasJustGivenBack) {
  RangeAllocator ranges(30);
  EXPECT_EQ(ranges.Take(10), 0);
  ranges.GiveBack(0, 10);

  EXPECT_EQ(ranges.Take(10), 10);
  EXPECT_EQ(ranges.Take(10), 20);
  EXPECT_EQ(ranges.Take(10), 0);
}

TEST(RangeAllocator, GrowsOnlyByWhatItsFreeTailLacks) {
  RangeAllocator ranges(30);
  EXPECT_EQ(ranges.Take(20), 0);

  EXPECT_FALSE(ranges.GrowToFit(25, /*limit=*/44));
  EXPECT_TRUE(ranges.GrowToFit(25, /*limit=*/45));
  EXPECT_EQ(ranges.Take(25), 20);
}

TEST(RangeAllocator, NeverOverlapsAndRefusesOnlyWhenNothingFits) {
  std::mt19937 random(1);
  std::vector<bool> taken(1000);
  std::vector<std::pair<uint64_t, uint64_t>> held;
  RangeAllocator ranges(taken.size());
  for (int round = 0; round < 20000; ++round) {
    const uint64_t bytes = 1 + random() % 40;
    if (const std::optional<uint64_t> offset = ranges.Take(bytes)) {
      for (uint64_t at = *offset; at < *offset + bytes; ++at) {
        ASSERT_FALSE(taken.at(at));
        taken[at] = true;
      }
      held.emplace_back(*offset, bytes);
      continue;
    }
    ASSERT_EQ(std::search_n(taken.begin(), taken.end(), bytes, false), taken.end());
    std::swap(held[random() % held.size()], held.back());
    ranges.GiveBack(held.back().first, held.back().second);
    std::fill_n(taken.begin() + static_cast<int64_t>(held.back().first), held.back().second, false);
    held.pop_back();
  }
}

}  // namespace
}  // namespace weft
