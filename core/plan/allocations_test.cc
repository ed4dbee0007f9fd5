// A sanitizer has its own operator new.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

#include <gtest/gtest.h>

#include <cstdlib>
#include <new>

#include "core/plan/planner.h"
#include "core/testing/sketch.h"

namespace {
uint64_t allocations = 0;
}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace weft {
namespace {

uint64_t AllocationsToPlan(int width, int tasks) {
  Sketch sketch(/*devices=*/1);
  std::vector<VariableId> rows;
  rows.reserve(size_t{2} * width);
  for (int cell = 0; cell < 2 * width; ++cell) rows.push_back(sketch.HostData("cell"));
  for (int task = 0; task < tasks; ++task) {
    const int row = task / width % 2 * width;
    sketch.Task("cell")
        .Reads(rows[row + task % width])
        .Reads(rows[row + (task + 1) % width])
        .Writes(rows[width - row + task % width]);
  }
  // The sketch's own plans are traced.
  const IdVector<KernelId, KernelFacts> facts(sketch.graph.kernels.size(),
                                              {.max_batched_threads = 1024,
                                               .kernel_group = 1,
                                               .max_chained_threads = 1024,
                                               .may_loop = true,
                                               .max_looping_blocks = 8});
  const auto entry = EntryStates(sketch.entry, /*placement_is_open=*/false);
  const uint64_t before = allocations;
  EXPECT_TRUE(PlanJob({sketch.graph, facts, sketch.shape, entry, {uint64_t{1} << 30}}).ok());
  return allocations - before;
}

TEST(Planning, AllocatesForLaunchesAndNotForTasks) {
  for (const int width : {1, 250}) {
    const uint64_t few = AllocationsToPlan(width, 1000);
    EXPECT_GT(few, 0);
    EXPECT_LT(AllocationsToPlan(width, 11'000), few + 10'000 / 5) << width;
  }
}

}  // namespace
}  // namespace weft

#endif
