#include "bench/problem.h"

#include <gtest/gtest.h>

namespace weft::bench {
namespace {

// The kernel itself, called once for each thread.
struct {
  unsigned x;
} blockIdx{0}, blockDim{kElements}, threadIdx{0};
#define __global__
#include "bench/stencil_kernel.cu"

// Measures a runner that leaves out the `skip`th task that it is given.
std::optional<double> MeasureOnHost(Shape shape, int skip) {
  Values values = InitialValues(shape);
  const auto array = [&](int index) { return &values[static_cast<size_t>(index) * kElements]; };
  int count = 0;
  const auto run = [&](int runs) {
    for (int i = 0; i < runs; ++i) {
      for (const Task& task : shape.Tasks()) {
        if (count++ == skip) continue;
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
          stencil(array(task.left), array(task.middle), array(task.right), array(task.out));
        }
      }
    }
  };
  return Measure(shape, run, [&] { return values; });
}

TEST(Stencil, TheKernelRunInOrderGivesTheExpectedValues) {
  for (Shape shape : {Shape{1, 10}, Shape{8, 5}, Shape{10, 1}}) {
    EXPECT_TRUE(MeasureOnHost(shape, /*skip=*/-1).has_value());
  }
}

TEST(Stencil, OneTaskLostInTheFirstRunGivesNoTime) {
  for (Shape shape : {Shape{1, 10}, Shape{8, 5}}) {
    EXPECT_EQ(MeasureOnHost(shape, /*skip=*/3), std::nullopt);
  }
}

}  // namespace
}  // namespace weft::bench
