#include "core/schedule/slice_cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

namespace weft {
namespace {

constexpr int kPassing = SliceCache::kMostPassing;
constexpr int kKept = SliceCache::kMostKeptBranches;

class Job {
 public:
  Job(SliceCache& cache, int slices, uint32_t branches = 1) : built_(slices) {
    for (bool& built : built_) entries_.emplace_back(cache, branches, [&built] { built = false; });
  }

  // Returns how many slices it had to build.
  int Run() {
    int builds = 0;
    for (size_t slice = 0; slice < entries_.size(); ++slice) {
      entries_[slice].Use();
      builds += std::exchange(built_[slice], true) ? 0 : 1;
    }
    return builds;
  }
  void RunUntilKept() {
    for (uint64_t run = 0; run < SliceCache::kUsesToKeep; ++run) Run();
  }
  int64_t held() const { return std::ranges::count(built_, true); }

 private:
  std::deque<bool> built_;
  std::deque<SliceCache::Entry> entries_;
};

TEST(SliceCache, AJobThatRunsOnceHoldsOnlyItsLastFewSlices) {
  SliceCache cache;
  Job job(cache, 100'000);
  job.Run();
  EXPECT_EQ(job.held(), kPassing);
}

TEST(SliceCache, AShortJobIsBuiltOnce) {
  SliceCache cache;
  Job job(cache, kPassing);
  job.Run();
  for (int run = 0; run < 10; ++run) EXPECT_EQ(job.Run(), 0);
}

TEST(SliceCache, AJobThatRepeatsIsKeptWhileOthersPass) {
  SliceCache cache;
  Job job(cache, kKept);
  job.RunUntilKept();
  Job(cache, 10 * kKept).Run();
  EXPECT_EQ(job.Run(), 0);
}

TEST(SliceCache, AJobThatIsTooLongBuildsOnlyWhatDoesNotFit) {
  SliceCache cache;
  Job job(cache, kKept + 100);
  job.RunUntilKept();
  for (int run = 0; run < 3; ++run) EXPECT_EQ(job.Run(), 100);
  EXPECT_EQ(job.held(), kKept + kPassing);
}

TEST(SliceCache, SlicesCountByTheirBranches) {
  SliceCache cache;
  Job job(cache, kKept, /*branches=*/4);
  job.RunUntilKept();
  EXPECT_EQ(job.held(), kKept / 4 + kPassing);
}

TEST(SliceCache, ASliceThatIsTooWideToKeepDisplacesNothing) {
  SliceCache cache;
  Job narrow(cache, 100);
  narrow.RunUntilKept();
  Job wide(cache, 1, kKept + 1);
  wide.RunUntilKept();
  EXPECT_EQ(wide.Run(), 0);
  EXPECT_EQ(narrow.Run(), 0);
}

TEST(SliceCache, ANewJobTakesTheRoomOfOneThatHasStopped) {
  SliceCache cache;
  Job stopped(cache, kKept);
  stopped.RunUntilKept();
  Job next(cache, 100);
  next.RunUntilKept();
  EXPECT_EQ(next.Run(), 0);
  EXPECT_EQ(stopped.held(), kKept - 100);
}

TEST(SliceCache, AJobThatIsGoneLeavesItsRoom) {
  SliceCache cache;
  Job next(cache, kKept);
  std::optional<Job> gone(std::in_place, cache, kKept);
  gone->RunUntilKept();
  next.RunUntilKept();
  gone->RunUntilKept();
  gone.reset();
  next.Run();
  EXPECT_EQ(next.Run(), 0);
}

}  // namespace
}  // namespace weft
